// Whatever the gateway forwards, Node and Python read as it did.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { eventually } from "../support/eventually.js";
import { PYTHON, run } from "../support/process.js";
import { startBackend } from "./backend.js";
import { generate } from "./bodies.js";
import { JSON_BODY, launch } from "./gateway.js";
import { IS_LONG, SEED, seeded } from "./plan.js";

const COUNT = IS_LONG ? 6000 : 600;
const POLICY = `
  [[rules]]
  tools = ["*"]
  prompts = ["*"]
  require = 'args.project.startsWith("ENG-") && args.options.count <= 100'
  audit = "arguments"

  [[rules]]
  tools = ["forbidden"]
  prompts = ["forbidden"]
  deny = ["*"]

  [[limits]]
  methods = ["*"]
  rate = "1000000/min"`;

/** Adding zero makes -0 and 0 alike. */
function reading(method, name, project, count) {
  return method === "ping" ? { method } : { method, name, project, count: typeof count === "number" ? count + 0 : count };
}

test(`of ${COUNT} tricky messages, those that are forwarded have one reading, and it is allowed (seed ${SEED})`, async (t) => {
  const [backend, random] = [await startBackend(t), seeded("bodies")];
  const gateway = await launch(t, `${backend.as()}\n${POLICY}`);
  const { access_token } = await (await gateway.signedIn()).tokens();
  // This revision has no headers that mirror the body.
  const headers = { ...JSON_BODY, authorization: `Bearer ${access_token}`, "mcp-protocol-version": "2025-11-25" };

  const [forwarded, refused] = [[], { malformed: 0, denied: 0 }];
  for (let index = 0; index < COUNT; index++) {
    const body = generate(random);
    const answer = await gateway.send("/tracker/mcp", { headers, body });
    const arrived = backend.bodies.splice(0);
    assert.ok(answer.status < 500, `${answer.text} for ${body}`);
    if (arrived.length === 0) {
      assert.ok(answer.json.error, `${answer.text} for ${body}`);
      refused[answer.status === 400 ? "malformed" : "denied"]++;
    } else {
      assert.deepEqual(arrived, [body]);
      forwarded.push({ body, id: answer.headers["x-request-id"] });
    }
  }
  const shares = JSON.stringify({ forwarded: forwarded.length, ...refused });
  t.diagnostic(shares);
  assert.ok(forwarded.length > COUNT / 5 && refused.malformed > COUNT / 10 && refused.denied > COUNT / 10, shares);

  const events = await eventually(async () => {
    const events = new Map((await gateway.trail("--kind", "call")).map((event) => [event.request_id, event]));
    assert.equal(events.size, COUNT);
    return events;
  });
  const input = JSON.stringify(forwarded.map(({ body }) => body.toString("base64")));
  const byPython = JSON.parse(await run(t, PYTHON, [join(import.meta.dirname, "reader.py")], { input }));
  forwarded.forEach(({ body, id }, index) => {
    const [event, { method, params }, python] = [events.get(id), JSON.parse(body), byPython[index]];
    const judged = reading(event.method, event.name, event.arguments?.project, event.arguments?.options?.count);
    const byNode = reading(method, params?.name, params?.arguments?.project, params?.arguments?.options?.count);
    const same = (reader, other) => assert.deepEqual(other, judged, `${reader} ${JSON.stringify([other, judged])} in ${body}`);
    same("Node", byNode);
    same("Python", reading(python.method, python.name, python.project, python.count));
    if (method === "ping") return;
    assert.ok(byNode.name.toLowerCase() !== "forbidden" && byNode.project.startsWith("ENG-") && byNode.count <= 100, String(body));
  });
});
