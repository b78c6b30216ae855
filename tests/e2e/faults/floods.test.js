// Strangers send much, and the store and the process stay within their bounds.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { test } from "node:test";
import { eventually } from "../support/eventually.js";
import { startBackend } from "./backend.js";
import { authorization, CALLBACK, expectStatus, JSON_BODY, launch, STORES, toolCall } from "./gateway.js";
import { inLanes, IS_LONG } from "./plan.js";
import { startProvider } from "./provider.js";

const WAVE = IS_LONG ? 3000 : 450;
const TRAIL_SIZE = 1 << 20;
const junk = (length) => randomBytes(length / 2).toString("hex");
/** Another address for each index, as a trusted proxy would report it. */
const from = (index) => ({ "x-forwarded-for": `10.${(index >> 16) & 255}.${(index >> 8) & 255}.${index & 255}` });

async function startTarget(t, createStore) {
  const [{ keys, database }, provider, backend] = [await createStore(t), await startProvider(t), await startBackend(t)];
  const config = [keys, `audit.max_size = "${TRAIL_SIZE >> 20}MiB"`, 'trusted_proxies = ["127.0.0.1/32"]', provider.config, backend.as()];
  const gateway = await launch(t, config.join("\n"));
  /** Runs a statement, and returns its first column. */
  async function column(sql) {
    if (database) return (await database.query(sql)).split("\n");
    const file = new DatabaseSync(join(gateway.cwd, "mcpgate-data/mcpgate.db"), { timeout: 5000 });
    const rows = file.prepare(sql).all();
    file.close();
    return rows.map((row) => Object.values(row)[0]);
  }
  const count = async (table) => Number(await column(`SELECT count(*) FROM ${table}`));
  /** The rows of every table but the trail's, with its index and its sums by minute, hour and day. */
  async function counts() {
    const tables = await column(
      database ? "SELECT tablename FROM pg_tables WHERE schemaname = 'public'" : "SELECT name FROM sqlite_schema WHERE type = 'table'",
    );
    const selects = tables.filter((table) => !/^(audit_|usage)/.test(table)).map((table) => `SELECT '${table} ' || count(*) FROM ${table}`);
    return (await column(selects.join(" UNION ALL "))).sort();
  }
  return { gateway, backend, column, count, counts, tokens: await (await gateway.signedIn()).tokens() };
}

/** Requests that have no business leaving a row. No two are alike. */
function nonsense(gateway) {
  const form = (path, fields) => (headers) => gateway.send(path, { headers, body: new URLSearchParams(fields()) });
  return [
    (headers) => gateway.send(authorization(gateway, { state: junk(4000) }), { headers }),
    (headers) => gateway.send(authorization(gateway, { client_id: junk(400), scope: junk(4000) }), { headers }),
    (headers) => gateway.send(`/signin/acme/callback?state=${junk(2000)}&code=${junk(2000)}`, { headers }),
    (headers) => gateway.send(`/signin?errand=${junk(8000)}`, { headers: { ...headers, cookie: `${junk(20)}=${junk(4000)}` } }),
    (headers) => gateway.send(`/${junk(8000)}`, { headers }),
    form("/token", () => ({ grant_type: junk(30_000), client_id: junk(30_000) })),
    form("/token", () => ({ grant_type: "refresh_token", client_id: "app", refresh_token: `mcpg_rt_${junk(30_000)}` })),
    form("/token", () => ({ grant_type: "client_credentials", client_id: junk(400), client_secret: junk(400) })),
    form("/revoke", () => ({ client_id: "app", token: junk(30_000) })),
    form("/introspect", () => ({ client_id: junk(400), token: junk(400) })),
    form("/signin", () => ({ username: junk(30_000), password: junk(30_000) })),
    (headers) => gateway.register({ redirect_uris: [junk(30_000)] }, headers),
    (headers) => gateway.send("/tracker/mcp", { headers: { ...JSON_BODY, ...headers, "mcp-name": junk(8000) }, body: "{}" }),
    (headers) => {
      const call = toolCall({ access_token: `mcpg_at_${junk(2000)}` }, junk(8000));
      return gateway.send("/tracker/mcp", { ...call, headers: { ...call.headers, ...headers } });
    },
  ];
}

for (const [store, createStore] of Object.entries(STORES)) {
  test(`on ${store}, nonsense from many addresses leaves no row, no memory and a bounded trail`, async (t) => {
    const { gateway, backend, counts, tokens } = await startTarget(t, createStore);
    expectStatus(await gateway.call(tokens), 200);
    const [rows, kinds, logged] = [await counts(), nonsense(gateway), gateway.process.output.stderr.length];
    const wave = (number) =>
      inLanes(WAVE, 4, async (index) => {
        const answer = await kinds[index % kinds.length](from(number * WAVE + index));
        assert.ok(answer.status < 500, answer.text);
      });
    // The first wave fills pools and buffers.
    await wave(0);
    const before = await gateway.usage();
    for (const number of [1, 2]) await wave(number);
    await eventually(() => gateway.assertUsageNear(before, 8));
    assert.deepEqual(await counts(), rows);
    assert.equal(backend.callsOf("echo"), backend.bodies.length);
    assert.equal(gateway.process.output.stderr.slice(logged), "");

    await eventually(async () => {
      const anonymous = (await gateway.trail()).filter(({ user }) => !user);
      const size = JSON.stringify(anonymous).length;
      assert.ok(size > 0 && size < TRAIL_SIZE / 5, `${size} bytes of anonymous events, whose share is a tenth`);
    });
    assert.equal((await gateway.trail("--tool", "echo")).length, 1, "the flood pushed a user's call out of the trail");
    expectStatus(await gateway.call(tokens), 200);
  });

  /** What a stranger may leave a row with: how many from one address at once and each minute, and how many in all. */
  const ROWS = {
    registrations: {
      ...{ table: "clients", status: 201, burst: 300, perMinute: 60, most: 10_000 },
      copy: "(id, metadata, created_at) SELECT 'copy' || n, metadata, created_at - n",
      prepare: async (gateway) => (headers) => gateway.register({ redirect_uris: [`${CALLBACK}/${junk(200)}`] }, headers),
    },
    "provider sign-ins": {
      ...{ table: "logins", status: 303, burst: 1000, perMinute: 300, most: 20_000 },
      copy: "(digest, sealed, expires_at) SELECT 'copy' || n, sealed, expires_at - n",
      async prepare(gateway) {
        const browser = gateway.browser();
        const page = await browser.open("/signin");
        return (headers) => browser.submit(page, "/signin/acme", {}, headers);
      },
    },
  };
  for (const [what, { table, status, burst, perMinute, most, copy, prepare }] of Object.entries(ROWS)) {
    test(`on ${store}, ${what} are throttled for one address, and capped for many`, async (t) => {
      const { gateway, column, count } = await startTarget(t, createStore);
      const [send, rows, began] = [await prepare(gateway), await count(table), Date.now()];
      let [accepted, refused] = [0, 0];
      await inLanes(2 * burst, 4, async () => {
        if (refused >= 20) return;
        const answer = await send(from(0));
        if (answer.status === 429) refused++;
        else accepted += Boolean(expectStatus(answer, status));
      });
      assert.ok(refused > 0 && accepted <= burst + (perMinute * (Date.now() - began)) / 60_000 + 1, `${accepted} were accepted`);
      assert.equal(await count(table), rows + accepted);

      // Copies of a row stand in for the flood that would bring the table close to its cap.
      const numbers = `WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ${most - rows - accepted - 10})`;
      await column(`${numbers} INSERT INTO ${table} ${copy} FROM numbers, (SELECT * FROM ${table} LIMIT 1) AS one`);
      await inLanes(40, 4, async (index) => expectStatus(await send(from(1 + index)), status));
      // Requests that overlap do not see each other's rows.
      expectStatus(await send(from(1)), status);
      const left = await count(table);
      assert.ok(left <= most && left > most - 40, `${left} rows are left`);
    });
  }
}
