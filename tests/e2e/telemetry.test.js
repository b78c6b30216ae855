// Metrics and traces, as the reference libraries read them and as deploy/monitoring expects them.

import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { typescript2 } from "./clients/typescript.js";
import { stateless } from "./servers/stateless.js";
import { certifyLoopback } from "./support/certificates.js";
import { eventually } from "./support/eventually.js";
import { configure, scrape, startGateway } from "./support/gateway.js";
import { freePort, listen } from "./support/loopback.js";
import { Person } from "./support/person.js";
import { PYTHON, run } from "./support/process.js";
import { startRedis } from "./support/redis.js";

const READER = join(import.meta.dirname, "clients/telemetry_reader.py");
const read = async (t, what, input) => JSON.parse(await run(t, PYTHON, [READER, what], { input }));
const LIMIT = `
  [[limits]]
  tools = ["echo"]
  rate = "2/day"`;

/** The PromQL of the alerts and the dashboard. */
async function monitoringQueries() {
  const file = (name) => readFile(join(import.meta.dirname, "../../deploy/monitoring", name), "utf8");
  const { panels } = JSON.parse(await file("dashboard.json"));
  const alerts = [...(await file("alerts.yaml")).matchAll(/expr: (.*?)\n +(?:for|labels):/gs)];
  return [...panels.flatMap(({ targets }) => targets.map(({ expr }) => expr)), ...alerts.map(([, expr]) => expr)];
}

test("Prometheus's parser takes the metrics, and they have what the alerts and the dashboard ask for", async (t) => {
  const [backend, redis, tls] = [await stateless.start(t), await startRedis(t), await certifyLoopback(t)];
  const metrics = `metrics.listen = "127.0.0.1:0"`;
  const gateway = await startGateway(t, backend, LIMIT, `redis = "${redis.url}"\n${metrics}`);
  const client = await typescript2.connect(t, { url: gateway.url, person: new Person() });
  for (const text of ["one", "two"]) await client.callTool("echo", { text });
  await assert.rejects(client.callTool("echo", { text: "three" }), { status: 429 });

  assert.equal((await gateway.command("pin")).code, 0);
  const lock = join(gateway.cwd, "mcpgate.lock");
  await writeFile(lock, (await readFile(lock, "utf8")).replaceAll("delete_issue", "close_issue"));
  await eventually(async () => assert.ok(!(await client.listTools()).includes("delete_issue")));

  const samples = await read(t, "metrics", await scrape(gateway));
  const valueOf = (name, labels) =>
    samples.find((sample) => sample.name === name && Object.entries(labels).every(([key, value]) => sample.labels[key] === value))?.value;
  assert.equal(valueOf("mcpgate_calls_total", { server: "tracker", method: "tools/call", outcome: "ok" }), 2);
  assert.equal(valueOf("mcpgate_refusals_total", { server: "tracker", reason: "rate" }), 1);
  assert.equal(valueOf("mcpgate_tokens_total", { act: "authorization_code", outcome: "ok" }), 1);
  assert.equal(valueOf("mcpgate_signins_total", { act: "password", outcome: "ok" }), 1);
  assert.ok(valueOf("mcpgate_call_duration_seconds_bucket", { le: "+Inf" }) >= 3);

  // The rest comes only with a certificate and a stdio server.
  const config = `
    ${metrics}
    tls = { cert = '${tls.cert}', key = '${tls.key}' }
    servers.notes.command = ["true"]`;
  const other = await (await configure(t, config, { users: [] })).serveOn(await freePort());
  samples.push(...(await read(t, "metrics", await scrape(other))));

  const queries = (await monitoringQueries()).filter((query) => query.includes("mcpgate_"));
  assert.ok(queries.length > 20);
  for (const query of queries) {
    const labels = [...query.matchAll(/by \((.*?)\)|(\w+)=~?"/g)].flatMap(([, list, one]) => (list ?? one).split(", "));
    for (const name of query.match(/mcpgate_\w+/g)) {
      const sample = samples.find((sample) => sample.name === name);
      assert.ok(sample, `no ${name} for ${query}`);
      for (const label of labels) assert.ok(label in sample.labels, `no ${label} on ${name} for ${query}`);
    }
  }
});

test("OTLP's own schema takes the spans, which stand between the client's and the server's", async (t) => {
  const exports = [];
  const collector = createServer(async (request, response) => {
    exports.push({ path: request.url, type: request.headers["content-type"], body: await text(request) });
    response.writeHead(200, { "content-type": "application/json" }).end("{}");
  });
  const backend = await stateless.start(t);
  const gateway = await startGateway(t, backend, LIMIT, `tracing.endpoint = "http://127.0.0.1:${await listen(t, collector)}"`);
  const client = await typescript2.connect(t, { url: gateway.url, person: new Person() });

  const [trace, parent, began] = ["4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7", Date.now()];
  await client.raw.callTool({ name: "echo", arguments: { text: "traced" }, _meta: { traceparent: `00-${trace}-${parent}-01` } });
  await client.callTool("echo", { text: "a trace of its own" });
  await assert.rejects(client.callTool("echo", { text: "refused" }), { status: 429 });

  await eventually(() => assert.ok(exports.some(({ body }) => body.includes('"limited"'))));
  const spans = [];
  for (const { path, type, body } of exports) {
    assert.deepEqual([path, type], ["/v1/traces", "application/json"]);
    spans.push(...(await read(t, "spans", body)));
  }
  const [child, root, refused] = spans.filter(({ name }) => name === "tools/call echo");
  assert.deepEqual([child.service, child.kind, child.status], ["mcpgate", "SPAN_KIND_SERVER", "STATUS_CODE_UNSET"]);
  assert.deepEqual([child.trace, child.parent], [trace, parent]);
  assert.ok(began - 1 <= child.start && child.start < child.end && child.end <= Date.now());
  assert.deepEqual([root.trace.length, root.id.length, root.parent], [32, 16, ""]);
  assert.deepEqual([refused.status, refused.attributes["error.type"]], ["STATUS_CODE_ERROR", "rate"]);

  const [first, second] = backend.received("tools/call");
  assert.equal(first.message.params._meta.traceparent, `00-${trace}-${child.id}-01`);
  assert.equal(second.headers.traceparent, `00-${root.trace}-${root.id}-01`);
});
