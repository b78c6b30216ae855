// PostgreSQL and Redis over TLS, and moving from SQLite to PostgreSQL.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { after, test } from "node:test";
import { typescript2 } from "./clients/typescript.js";
import { stateless } from "./servers/stateless.js";
import { certifyLoopback } from "./support/certificates.js";
import { eventually } from "./support/eventually.js";
import { ALICE, BOB, configure, gauge, startGateway } from "./support/gateway.js";
import { freePort } from "./support/loopback.js";
import { Person } from "./support/person.js";
import { onDatabase, startPostgres } from "./support/postgres.js";
import { run } from "./support/process.js";
import { startRedis } from "./support/redis.js";

const [tls, stranger] = [await certifyLoopback({ after }), await certifyLoopback({ after })];
const postgres = await startPostgres({ after }, tls);
const trusting = ({ ca }) => `outbound.ca_file = '${ca}'`;

test("PostgreSQL and Redis are reached over TLS, under the authority in ca_file", async (t) => {
  const [database, redis] = [await postgres.createDatabase(), await startRedis(t, { tls })];
  const top = `
    ${onDatabase(`${database.url}?sslmode=verify-full`)}
    redis = "${redis.url}"
    ${trusting(tls)}
    metrics.listen = "127.0.0.1:0"`;
  const gateway = await startGateway(t, await stateless.start(t), "", top);
  const client = await typescript2.connect(t, { url: gateway.url, person: new Person() });
  assert.equal(await client.callTool("echo", { text: "private" }), "private");

  assert.equal(await database.query("SELECT name FROM users"), "alice");
  assert.equal(await gauge(gateway, "mcpgate_redis_up"), 1);
  const commands = await run(t, "redis-cli", ["-u", redis.url, "--cacert", tls.ca, "info", "commandstats"]);
  assert.match(commands, /cmdstat_evalsha:/);
});

test("verify-full refuses PostgreSQL under another authority or name, and require does not look", async (t) => {
  const { url } = await postgres.createDatabase();
  async function listUsers(url, authority) {
    const { command } = await configure(t, `${onDatabase(url)}\n${trusting(authority)}`, { users: [] });
    return command("user", "list");
  }
  for (const refused of [
    await listUsers(`${url}?sslmode=verify-full`, stranger),
    await listUsers(`${url.replace("127.0.0.1", "localhost")}?sslmode=verify-full`, tls),
  ]) {
    assert.equal(refused.code, 1);
    assert.match(refused.stderr, /cannot connect to PostgreSQL.*invalid peer certificate/s);
  }
  assert.equal((await listUsers(`${url}?sslmode=require`, stranger)).code, 0);
});

test("a Redis under another authority is not used, and the log says why", async (t) => {
  const [backend, redis] = [await stateless.start(t), await startRedis(t, { tls })];
  const config = `
    redis = "${redis.url}"
    ${trusting(stranger)}
    metrics.listen = "127.0.0.1:0"
    servers.tracker.url = "${backend.url}"`;
  const gateway = await (await configure(t, config, { users: [] })).serveOn(await freePort());
  assert.match((await gateway.logged(/.*Redis is unreachable.*\n/))[0], /invalid peer certificate/);
  assert.equal(await gauge(gateway, "mcpgate_redis_up"), 0);
});

test("a backup from SQLite restores into PostgreSQL, and back", async (t) => {
  const backend = await stateless.start(t);
  const server = `
    servers.tracker.url = "${backend.url}"
    limits = [{ tools = ["echo"], quota = "2/month" }]`;
  async function succeeds(installation, ...args) {
    const { code, stdout, stderr } = await installation.command(...args);
    assert.deepEqual([code, stderr], [0, ""]);
    return stdout;
  }
  const contents = async (installation) => ({
    users: JSON.parse(await succeeds(installation, "user", "list", "--json")),
    clients: JSON.parse(await succeeds(installation, "client", "list", "--json")),
    echoes: await installation.trail("--tool", "echo"),
  });
  const port = await freePort();
  const url = `http://127.0.0.1:${port}/tracker/mcp`;

  const sqlite = await configure(t, server, { users: [{ ...ALICE, flags: ["--group", "eng"] }, BOB] });
  const first = await sqlite.serveOn(port);
  const earlier = await typescript2.connect(t, { url, person: new Person() });
  await earlier.callTool("echo", { text: "on SQLite" });
  await succeeds(sqlite, "user", "disable", "bob");
  await eventually(async () => assert.equal((await sqlite.trail("--tool", "echo")).length, 1));
  assert.equal(await first.stop(), 0);
  const [before, file] = [await contents(sqlite), join(sqlite.cwd, "backup.jsonl")];
  await succeeds(sqlite, "backup", file);

  const key = (await readFile(join(sqlite.cwd, "mcpgate-data/key"), "utf8")).trim();
  const moved = await configure(t, `${onDatabase((await postgres.createDatabase()).url, key)}\n${server}`, { users: [] });
  assert.match(await succeeds(moved, "restore", file, "--yes"), /Restored 2 users, 1 client/);
  assert.deepEqual(await contents(moved), before);

  await moved.serveOn(port);
  const headers = { authorization: `Bearer ${earlier.tokens().access_token}` };
  assert.equal((await fetch(url, { method: "POST", headers })).status, 401);
  const later = await typescript2.connect(t, { url, person: new Person() });
  assert.equal(await later.callTool("echo", { text: "on PostgreSQL" }), "on PostgreSQL");
  await assert.rejects(later.callTool("echo", { text: "over the quota" }), { status: 429 });

  await eventually(async () => assert.equal((await moved.trail("--tool", "echo")).length, 3));
  await succeeds(moved, "backup", file);
  await succeeds(sqlite, "restore", file, "--yes");
  assert.deepEqual(await contents(sqlite), await contents(moved));
});
