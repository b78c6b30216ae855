// The official clients against servers of a single era: their own, or the other one across a bridge.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { typescript1 } from "./clients/typescript.js";
import { handshakeOnly, statelessPython, statelessRust } from "./servers/programs.js";
import { eventually } from "./support/eventually.js";
import { forEachPair, heard } from "./support/matrix.js";

async function assertEchoes(client, sdk) {
  assert.ok((await client.listTools()).includes("echo"));
  assert.equal(await client.callTool("echo", { text: "héllo\nthere" }), "héllo\nthere");
  if (sdk === typescript1) assert.deepEqual(await client.ping(), {});
}

/** What both servers can do. The names are new each time, because the pairs share a server. */
async function testFeatures(t, client, sdk) {
  await t.test("lists and calls", () => assertEchoes(client, sdk));

  await t.test("gets progress from a running call, and cancels it", async () => {
    const label = randomUUID();
    await client.cancelTool("wait", { label });
    await eventually(async () => assert.equal(await client.callTool("was_cancelled", { label }), "yes"));
  });

  await t.test("gets a call's logs from the level that it chose", async () => {
    assert.equal(await client.callTool("log"), "logged");
    await eventually(() => assert.deepEqual(heard(client, "message").map(({ data }) => data), ["At warning"]));
  });

  await t.test("answers an elicitation and then a sampling request in one call", async () => {
    assert.equal(await client.callTool("interview"), "Alice: Sampled words");
  });

  await t.test("hears of the resource that it watches, and of a new tool", async () => {
    const [uri, name] = [`note://${randomUUID()}`, randomUUID()];
    await client.watch(uri);
    await client.callTool("touch", { uri: "note://another" });
    await client.callTool("touch", { uri });
    await eventually(() => assert.deepEqual(heard(client, "resources/updated").map(({ uri }) => uri), [uri]));

    const before = heard(client, "tools/list_changed").length;
    await client.callTool("add_tool", { name });
    await eventually(() => assert.ok(heard(client, "tools/list_changed").length > before));
    assert.ok((await client.listTools()).includes(name));
  });
}

test("a handshake-only server on TypeScript SDK 1", (t) =>
  forEachPair(t, handshakeOnly, "handshake", async (t, { sdk, open }) => {
    const client = await open({ logLevel: "info" });
    await testFeatures(t, client, sdk);
    await t.test("the server's ping is answered", async () => assert.equal(await client.callTool("ping_back"), "answered"));
  }));

test("a stateless-only server on the Python SDK", (t) =>
  forEachPair(t, statelessPython, "stateless", async (t, { sdk, transport, open }) => {
    const client = await open({ logLevel: "info" });
    if (transport === "http") {
      // First, so that the gateway has seen no list from which to learn of the header.
      await t.test("an x-mcp-header argument arrives as a header", async () => {
        if (sdk !== typescript1) await client.listTools();
        assert.equal(await client.callTool("locate", { region: "eu-west" }), "eu-west");
        assert.equal(await client.callTool("locate", { region: "Zürich" }), `=?base64?${Buffer.from("Zürich").toString("base64")}?=`);
      });
    }
    await testFeatures(t, client, sdk);
  }));

test("a stateless-only server on the Rust SDK", (t) =>
  forEachPair(t, statelessRust, "stateless", async (_, { sdk, open }) => assertEchoes(await open(), sdk)));
