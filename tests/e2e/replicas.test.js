// Two replicas on PostgreSQL and Redis, behind nginx.

import assert from "node:assert/strict";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { after, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { python } from "./clients/python.js";
import { typescript1, typescript2 } from "./clients/typescript.js";
import { stateful } from "./servers/stateful.js";
import { stateless } from "./servers/stateless.js";
import { eventually } from "./support/eventually.js";
import { addUser, ALICE, configure, gauge } from "./support/gateway.js";
import { freePort } from "./support/loopback.js";
import { startNginx } from "./support/nginx.js";
import { Person } from "./support/person.js";
import { KEY, onDatabase, startPostgres } from "./support/postgres.js";
import { startRedis } from "./support/redis.js";

const postgres = await startPostgres({ after });
const times = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)));

/** Starts the replicas at once on an empty database. Each has a directory of its own. */
async function startCluster(t, { rate = "1000000/min", redisFlags, size = 2 } = {}) {
  const [database, redis] = [await postgres.createDatabase(), await startRedis(t, { flags: redisFlags })];
  const backends = { modern: await stateless.start(t), legacy: await stateful.start(t) };
  const [port, ...ports] = await times(size + 1, freePort);
  const origin = `http://127.0.0.1:${port}`;
  const config = `
    public_url = "${origin}"
    ${onDatabase(database.url)}
    redis = "${redis.url}"
    workers = 2
    drain_delay = "1s"
    metrics.listen = "127.0.0.1:0"
    audit.output = "audit.jsonl"
    servers.modern.url = "${backends.modern.url}"
    servers.legacy.url = "${backends.legacy.url}"

    [[limits]]
    tools = ["echo"]
    rate = "${rate}"`;
  const replicas = await times(size, async (index) => {
    const [replica, port] = [await configure(t, config, { users: [] }), ports[index]];
    return { ...replica, port, process: await replica.serveOn(port) };
  });
  await addUser(t, replicas[0].cwd, ALICE);
  const nginx = await startNginx(t, port, ports);
  const connect = (sdk, server) => sdk.connect(t, { url: `${origin}/${server}/mcp`, person: new Person() });
  return { origin, database, redis, backends, replicas, nginx, connect };
}

/** Makes 30 calls at once, and counts those that no rate refuses. */
async function admitted(client) {
  const refused = (error) => assert.equal(error.status, 429, error);
  return (await times(30, () => client.callTool("echo", { text: "in" }).catch(refused))).filter(Boolean).length;
}

const readiness = async ({ port }) => (await fetch(`http://127.0.0.1:${port}/readyz`)).status;

test("replicas that start together on an empty database migrate it once", async (t) => {
  const { database, replicas } = await startCluster(t, { size: 4 });
  assert.deepEqual(await Promise.all(replicas.map(readiness)), [200, 200, 200, 200]);
  const migrations = await readdir(join(import.meta.dirname, "../../migrations/postgres"));
  assert.equal(await database.query("SELECT count(*) FROM _sqlx_migrations WHERE success"), String(migrations.length));
  assert.equal(await database.query("SELECT count(*) FROM key_fingerprints"), "1");
});

for (const [sdk, server] of [
  [typescript1, "legacy"],
  [typescript1, "modern"],
  [typescript2, "legacy"],
  [typescript2, "modern"],
  [python, "modern"],
]) {
  test(`${sdk.name} signs in and streams from a ${server} server, each step at the other replica`, async (t) => {
    const { backends, nginx, connect } = await startCluster(t);
    const client = await connect(sdk, server);
    const requests = await nginx.requests();
    const signIn = requests.slice(0, requests.findIndex(({ step }) => step === "POST /token") + 1);
    for (const step of ["POST /register", "GET /authorize", "POST /signin", "POST /authorize"]) {
      assert.ok(signIn.some((request) => request.step === step), step);
    }
    signIn.slice(1).forEach(({ step, replica }, index) => assert.notEqual(replica, signIn[index].replica, step));

    for (const text of ["one", "two"]) assert.equal(await client.callTool("echo", { text }), text);
    // The tool answers only after its progress has arrived, so buffering would never let it end.
    assert.equal(await client.callTool("export", {}, (progress) => progress === 2 && backends[server].finishExport()), "exported");
    if (sdk !== typescript1 && server === "modern") assert.equal(await client.callTool("greet"), "Hello, Alice");
  });
}

test("a rolling restart under load fails no call, and the output has each event once", async (t) => {
  const { backends, replicas, nginx, connect } = await startCluster(t);
  const clients = [await connect(typescript2, "modern"), await connect(typescript1, "legacy")];

  // One after the other, so that each replica holds a stream.
  const exports = [];
  while (exports.length < replicas.length) await new Promise((progressed) => exports.push(clients[0].callTool("export", {}, progressed)));

  const load = { isOn: true, calls: 0, failures: [] };
  t.after(() => (load.isOn = false));
  const loops = times(8, async (index) => {
    while (load.isOn) {
      const text = `call ${load.calls++}`;
      const answer = await clients[index % 2].callTool("echo", { text }).catch((error) => error);
      if (answer !== text) load.failures.push(answer);
    }
  });
  async function moreCalls() {
    const goal = load.calls + 50;
    await eventually(() => assert.ok(load.calls > goal));
  }

  for (const replica of replicas) {
    await moreCalls();
    const exited = replica.process.stop("SIGTERM");
    await eventually(async () => assert.equal(await readiness(replica), 503));
    await eventually(() => assert.rejects(readiness(replica)));
    await moreCalls();
    if (replica === replicas[0]) {
      assert.equal(replica.process.child.exitCode, null, "it waits for its stream");
      backends.modern.finishExport();
      assert.deepEqual(await Promise.all(exports), ["exported", "exported"]);
    }
    assert.equal(await exited, 0, replica.process.transcript());
    replica.process = await replica.serveOn(replica.port);
  }
  await moreCalls();
  load.isOn = false;
  await loops;
  t.diagnostic(`${load.calls} calls`);
  assert.deepEqual(load.failures, [], `${load.failures}\n${nginx.output.stderr.replace(/.*Connection refused.*\n/g, "")}`);
  const echoes = Object.values(backends).flatMap((backend) => backend.called().filter((name) => name === "echo"));
  assert.equal(echoes.length, load.calls, "no call reached its server twice");

  await eventually(async () => {
    const stored = await replicas[0].trail("--limit", "0");
    assert.equal(stored.filter(({ name, outcome }) => name === "echo" && outcome === "ok").length, load.calls);
    const outputs = await Promise.all(replicas.map(({ cwd }) => readFile(join(cwd, "audit.jsonl"), "utf8")));
    const written = outputs.join("").trim().split("\n").map((line) => JSON.parse(line));
    const ids = (events) => events.map((event) => event.request_id).sort();
    assert.deepEqual(ids(written), ids(stored));
  });
});

test("a token that one replica revokes stops working at both within a second", async (t) => {
  const { origin, connect } = await startCluster(t);
  const client = await connect(typescript2, "modern");
  const token = client.tokens().access_token;
  async function statusAtEach() {
    const statuses = new Map();
    const params = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "raw", version: "1" } };
    for (const id of [1, 2]) {
      const response = await fetch(`${origin}/modern/mcp`, {
        method: "POST",
        headers: { authorization: `Bearer ${token}`, "content-type": "application/json", accept: "application/json, text/event-stream" },
        body: JSON.stringify({ jsonrpc: "2.0", id, method: "initialize", params }),
      });
      await response.text();
      statuses.set(response.headers.get("x-replica"), response.status);
    }
    return [...statuses.values()];
  }
  assert.deepEqual(await statusAtEach(), [200, 200]);
  const revoked = await fetch(`${origin}/revoke`, { method: "POST", body: new URLSearchParams({ token, client_id: client.clientId() }) });
  assert.equal(revoked.status, 200);
  await setTimeout(1000);
  assert.deepEqual(await statusAtEach(), [401, 401]);
});

test("secret_keys rotate replica by replica, as docs/backup.md says, and sign nobody out", async (t) => {
  const { replicas, connect } = await startCluster(t);
  const earlier = await connect(typescript2, "modern");
  const token = earlier.tokens().access_token;
  const [old, next] = [KEY, "another key of thirty-two characters or more"];
  async function setKeys({ cwd, process }, keys) {
    const file = join(cwd, "mcpgate.toml");
    const reloads = () => process.output.stderr.split("reloaded the config").length;
    const before = reloads();
    await writeFile(file, (await readFile(file, "utf8")).replace(/secret_keys = .*/, `secret_keys = ${JSON.stringify(keys)}`));
    await eventually(() => assert.ok(reloads() > before));
  }
  // Two calls, so that each replica gets one.
  const works = (client) => times(2, async () => assert.equal(await client.callTool("echo", { text: "in" }), "in"));

  for (const keys of [[old, next], [next, old]]) {
    for (const replica of replicas) {
      await setKeys(replica, keys);
      await works(earlier);
      await works(await connect(typescript2, "modern"));
    }
  }
  assert.equal(earlier.tokens().access_token, token);
  assert.equal((await replicas[0].command("key", "rotate")).code, 0);

  const later = await connect(typescript2, "modern");
  for (const replica of replicas) await setKeys(replica, [next]);
  const { access_token } = later.tokens();
  await works(later);
  assert.equal(later.tokens().access_token, access_token);
  await assert.rejects(earlier.callTool("echo", { text: "under the dropped key" }), { code: "invalid_grant" });
});

test("a rate is exact across replicas, local while Redis is away, and shared again when it is back", async (t) => {
  const { redis, replicas, connect } = await startCluster(t, { rate: "7/day" });
  const client = await connect(typescript2, "modern");
  const gauges = () => Promise.all(replicas.map(({ process }) => gauge(process, "mcpgate_redis_up")));
  assert.deepEqual(await gauges(), [1, 1]);
  assert.equal(await admitted(client), 7);

  await redis.stop("SIGKILL");
  assert.equal(await admitted(client), 14);
  assert.deepEqual(await gauges(), [0, 0]);
  assert.deepEqual(await Promise.all(replicas.map(readiness)), [200, 200]);
  for (const { process } of replicas) await process.logged(/Redis is unreachable; each replica limits rates by itself/);

  await startRedis(t, { port: redis.port });
  for (const { process } of replicas) await process.logged(/Redis is back/);
  assert.deepEqual(await gauges(), [1, 1]);
  // The replicas' own budgets are spent, so these can only come from the new Redis.
  assert.equal(await admitted(client), 7);
});

test("a Redis that closes idle connections has not gone away", async (t) => {
  const { redis, replicas, connect } = await startCluster(t, { rate: "7/day", redisFlags: ["--timeout", 2, "--loglevel", "verbose"] });
  const client = await connect(typescript2, "modern");
  assert.equal(await admitted(client), 7);
  await redis.printed(/Closing idle client/);
  assert.equal(await admitted(client), 0);
  for (const { process } of replicas) assert.doesNotMatch(process.output.stderr, /Redis is unreachable/);
});
