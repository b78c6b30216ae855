// A rule that needs a wider scope, met by clients that can step up and by those that cannot.

import assert from "node:assert/strict";
import { test } from "node:test";
import { typescript1, typescript2 } from "./clients/typescript.js";
import { stateful } from "./servers/stateful.js";
import { stateless } from "./servers/stateless.js";
import { startGateway } from "./support/gateway.js";
import { Person } from "./support/person.js";

const CONFIG = `
  [scopes.write]
  description = "Change and delete issues"

  [[rules]]
  tools = ["delete_*"]
  scope = "write"`;

const scopesOf = (client) => client.tokens().scope.split(" ");

for (const server of [stateful, stateless]) {
  test(`TypeScript SDK 2 steps up by itself, with a ${server.revision} server`, async (t) => {
    const [backend, person, challenges] = [await server.start(t), new Person(), []];
    const { url } = await startGateway(t, backend, CONFIG);
    const watch = async (...request) => {
      const response = await fetch(...request);
      if (response.status === 403) challenges.push(response.headers.get("www-authenticate"));
      return response;
    };
    const client = await typescript2.connect(t, { url, person, fetch: watch });
    assert.ok(!scopesOf(client).includes("write"));
    assert.deepEqual(await client.listTools(), server.tools);

    assert.equal(await client.callTool("delete_issue"), "deleted");
    assert.equal(challenges.length, 1);
    assert.match(challenges[0], /error="insufficient_scope"/);
    assert.equal(person.consents.length, 2);
    assert.match(person.consents[1], /<li>\s*Change and delete issues/);
    assert.ok(scopesOf(client).includes("write"));
    assert.equal(await client.callTool("echo", { text: "still" }), "still");
    assert.deepEqual(backend.called(), ["delete_issue", "echo"]);
  });
}

test("TypeScript SDK 1 gets the scope when the person ticks its box", async (t) => {
  const backend = await stateful.start(t);
  const { url } = await startGateway(t, backend, CONFIG);

  const narrow = await typescript1.connect(t, { url, person: new Person() });
  await assert.rejects(narrow.callTool("delete_issue"), { code: 403 });
  assert.deepEqual(backend.called(), []);

  const person = new Person({ ticks: ["write"] });
  const wide = await typescript1.connect(t, { url, person });
  assert.ok(scopesOf(wide).includes("write"));
  assert.equal(await wide.callTool("delete_issue"), "deleted");
  assert.equal(person.consents.length, 1);
});
