// The official clients against server-everything, which speaks only the handshake revisions.

import assert from "node:assert/strict";
import { test } from "node:test";
import { typescript1 } from "./clients/typescript.js";
import { everything } from "./servers/programs.js";
import { eventually } from "./support/eventually.js";
import { forEachPair, heard } from "./support/matrix.js";

const SLOW = "trigger-long-running-operation";

test("server-everything", (t) =>
  forEachPair(t, everything, "handshake", async (t, { sdk, open }) => {
    const client = await open({ logLevel: "debug" });

    await t.test("lists and uses tools, prompts and resources", async () => {
      assert.ok((await client.listTools()).includes("echo"));
      assert.equal(await client.callTool("echo", { message: "héllo\nthere" }), "Echo: héllo\nthere");
      assert.ok((await client.listPrompts()).includes("simple-prompt"));
      assert.match(await client.getPrompt("simple-prompt"), /simple prompt/);
      const [uri] = await client.listResources();
      assert.match(await client.readResource(uri), /^# Everything Server/);
    });

    await t.test("is offered tasks only in the server's own era", () => {
      assert.equal("tasks" in client.capabilities, sdk === typescript1);
      assert.equal(client.capabilities.extensions?.["io.modelcontextprotocol/tasks"], undefined);
    });

    await t.test("gets progress", async () => {
      const seen = [];
      assert.match(await client.callTool(SLOW, { duration: 0.3, steps: 3 }, (progress) => seen.push(progress)), /completed/);
      // A client may drop the last one, which comes together with the result.
      assert.deepEqual(seen.slice(0, 2), [1, 2]);
    });

    await t.test("answers an elicitation and a sampling request", async () => {
      assert.match(await client.callTool("trigger-elicitation-request"), /Name: Alice/);
      assert.match(await client.callTool("trigger-sampling-request", { prompt: "Hi" }), /Sampled words/);
    });

    await t.test("hears that a resource was updated", async () => {
      const uri = "demo://resource/dynamic/text/1";
      await client.watch(uri);
      assert.match(await client.callTool("toggle-subscriber-updates"), /^Started/);
      await eventually(() => assert.equal(heard(client, "resources/updated")[0]?.uri, uri));
      assert.match(await client.callTool("toggle-subscriber-updates"), /^Stopped/);
    });

    // These belong to no call, and 2026-07-28 has neither pings nor a place for such logs.
    if (sdk === typescript1) {
      await t.test("pings, and gets logs", async () => {
        assert.deepEqual(await client.ping(), {});
        assert.match(await client.callTool("toggle-simulated-logging"), /^Started/);
        await eventually(() => assert.ok(heard(client, "message").some(({ data }) => /level.message/.test(data))));
        assert.match(await client.callTool("toggle-simulated-logging"), /^Stopped/);
      });
    }

    await t.test("cancels a call, and goes on while the server still reports on it", async () => {
      await client.cancelTool(SLOW, { duration: 20, steps: 200 });
      const seen = [];
      assert.match(await client.callTool(SLOW, { duration: 0.2, steps: 1 }, (progress) => seen.push(progress)), /Steps: 1\./);
      assert.deepEqual(seen.filter((progress) => progress !== 1), []);
    });
  }));
