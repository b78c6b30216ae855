// The official clients, given only the gateway's URL, against servers built on the official SDKs.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { python } from "./clients/python.js";
import { typescript1, typescript2 } from "./clients/typescript.js";
import { stateful } from "./servers/stateful.js";
import { stateless } from "./servers/stateless.js";
import { publishClient } from "./support/cimd.js";
import { startGateway } from "./support/gateway.js";
import { Person } from "./support/person.js";

const PAIRS = [
  [typescript1, stateful],
  [typescript1, stateless],
  [typescript2, stateful],
  [typescript2, stateless],
  [python, stateful],
  [python, stateless],
];

for (const [sdk, server] of PAIRS) {
  async function connect(t, config, clientMetadataUrl) {
    const [backend, person] = [await server.start(t), new Person()];
    const { url } = await startGateway(t, backend, config);
    return { backend, person, client: await sdk.connect(t, { url, person, clientMetadataUrl }) };
  }

  async function assertWorks({ backend, person, client }, consent) {
    assert.deepEqual(await client.listTools(), server.tools);
    assert.equal(await client.callTool("echo", { text: "héllo" }), "héllo");
    assert.equal(person.consents.length, 1);
    assert.match(person.consents[0], consent);

    const [{ headers }] = backend.received("tools/call");
    assert.equal(client.revision, sdk.revision);
    assert.equal(headers["mcp-protocol-version"], server.revision);
    assert.equal("mcp-session-id" in headers, server === stateful);
    for (const request of backend.requests) {
      assert.equal(request.headers.authorization, undefined);
      assert.doesNotMatch(JSON.stringify(request), /mcpg_[ar]t_/);
    }
  }

  describe(`${sdk.name} with a ${server.revision} server`, () => {
    test("registers, signs in and calls a tool, and the server sees no token", async (t) => {
      await assertWorks(await connect(t), /Registered client.*Unverified/s);
    });

    test("does the same with a metadata document, where registration is off", async (t) => {
      const document = await publishClient(t, sdk.redirectUri);
      const config = `${document.config}\n[registration]\nenabled = false`;
      await assertWorks(await connect(t, config, document.url), /Published client.*Published by/s);
    });

    test("is told in words of the limit that it passed", async (t) => {
      const config = `
        [[limits]]
        name = "echoes"
        tools = ["echo"]
        rate = "2/day"`;
      const { backend, client } = await connect(t, config);
      for (const text of ["one", "two"]) assert.equal(await client.callTool("echo", { text }), text);
      await assert.rejects(client.callTool("echo", { text: "three" }), (error) => {
        assert.match(error.message, /Rate limit 'echoes' reached: it allows 2 .*day.*Retry in \d+ hours/);
        // Python's error has no HTTP status.
        if (sdk !== python) assert.equal(error.status ?? error.code, 429);
        return true;
      });
      assert.equal(await client.callTool("delete_issue"), "deleted");
      assert.deepEqual(backend.called(), ["echo", "echo", "delete_issue"]);
    });

    test("gets progress while the call is still running", async (t) => {
      const { backend, client } = await connect(t);
      const seen = [];
      // The tool answers only after its progress has arrived, so buffering would never let it end.
      const answer = await client.callTool("export", {}, (progress) => {
        if (seen.push(progress) === 2) backend.finishExport();
      });
      assert.deepEqual([seen, answer], [[1, 2], "exported"]);
    });

    test("neither sees nor reaches a tool that a rule denies", async (t) => {
      const config = `
        [[rules]]
        tools = ["delete_*"]
        allow = ["group:leads"]`;
      const { backend, client } = await connect(t, config);
      assert.deepEqual(await client.listTools(), server.tools.filter((name) => name !== "delete_issue"));
      await assert.rejects(client.callTool("delete_issue"), /Unknown tool: delete_issue/);
      assert.deepEqual(backend.called(), []);
    });

    test("is held to read-only tools, which the gateway looks up itself", async (t) => {
      const config = `
        [[rules]]
        tools = ["*"]
        require = "tool.read_only"
        message = "Read-only tools only."`;
      const { backend, client } = await connect(t, config);
      await assert.rejects(client.callTool("delete_issue"), /Read-only tools only\./);
      assert.ok(backend.received("tools/list").length > 0, "the client has not listed, so the gateway must have");
      assert.equal(await client.callTool("echo", { text: "read" }), "read");
      assert.deepEqual(backend.called(), ["echo"]);
      assert.deepEqual(await client.listTools(), server.tools.filter((name) => name !== "delete_issue"));
    });

    if (server === stateless) {
      test("answers an input_required round trip, which pays its quota once", async (t) => {
        const config = `
          [[limits]]
          tools = ["greet"]
          quota = "1/month"`;
        const { backend, client } = await connect(t, config);
        assert.equal(await client.callTool("greet"), "Hello, Alice");
        assert.deepEqual(backend.called(), ["greet", "greet"]);
      });
    }
  });
}
