// Real servers of each transport and era at one URL, with the official clients of both eras.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { python } from "./clients/python.js";
import { typescript1, typescript2 } from "./clients/typescript.js";
import { everything, filesystem, handshakeOnly, memory, statelessPython, statelessRust } from "./servers/programs.js";
import { stateless } from "./servers/stateless.js";
import { eventually } from "./support/eventually.js";
import { ALICE, BOB, startGatewayFor } from "./support/gateway.js";
import { listen } from "./support/loopback.js";
import { connect, heard, SDKS } from "./support/matrix.js";
import { Person } from "./support/person.js";
import { scratchDirectory } from "./support/scratch.js";

/** The members that these names belong to, once for each run of names. */
const membersOf = (names) => names.map((name) => name.split("__")[0]).filter((member, at, all) => member !== all[at - 1]);

test("seven real servers in one bundle", async (t) => {
  const directory = scratchDirectory();
  await writeFile(join(directory, "hello.txt"), "From a file");
  const [http, sse, py, ts] = await Promise.all([everything.http(t), everything.sse(t), statelessPython.http(t), handshakeOnly.http(t)]);
  const notes = { ...memory, env: { MEMORY_FILE_PATH: "{user_dir}/memory.jsonl" } };
  const members = { http, sse, notes, files: filesystem(directory), py, rust: statelessRust.stdio(), ts };
  // On a busy machine the programs may need longer to start than a bundle waits by default.
  const gateway = await startGatewayFor(t, { ...members, all: { bundle: Object.keys(members), timeout: "60s" } });
  const person = new Person();

  for (const sdk of SDKS) {
    await t.test(sdk.name, async (t) => {
      const consents = person.consents.length;
      const client = await connect(t, sdk, { url: gateway.urlOf("all"), person });

      await t.test("lists every member's tools and prompts, in the config's order", async () => {
        const tools = await client.listTools();
        assert.deepEqual(membersOf(tools), Object.keys(members));
        assert.deepEqual(await client.listTools(), tools);
        assert.deepEqual(membersOf(await client.listPrompts()), ["http", "sse"]);
      });

      await t.test("uses each member after one consent", async () => {
        for (const member of ["http", "sse"]) {
          assert.equal(await client.callTool(`${member}__echo`, { message: member }), `Echo: ${member}`);
          assert.match(await client.getPrompt(`${member}__simple-prompt`), /simple prompt/);
        }
        for (const member of ["py", "rust", "ts"]) assert.equal(await client.callTool(`${member}__echo`, { text: member }), member);
        assert.equal(await client.callTool("files__read_text_file", { path: join(directory, "hello.txt") }), "From a file");
        await client.callTool("notes__create_entities", { entities: [{ name: sdk.name, entityType: "client", observations: [] }] });
        assert.equal(JSON.parse(await client.callTool("notes__read_graph")).entities.at(-1).name, sdk.name);
        assert.equal(await client.callTool("py__locate", { region: "eu-west" }), "eu-west");
        assert.equal(person.consents.length, consents + 1);
      });

      await t.test("reads a URI that two members have from the one that it names", async () => {
        const uri = "demo://resource/static/document/architecture.md";
        const listed = (await client.listResources()).filter((outer) => outer.endsWith(uri));
        assert.deepEqual(listed, [`mcpgate://http/${uri}`, `mcpgate://sse/${uri}`]);
        const since = `--since=${new Date().toISOString()}`;
        for (const outer of listed) assert.match(await client.readResource(outer), /^# Everything Server/);
        await eventually(async () => {
          const reads = await gateway.trail(since, `--name=${uri}`);
          assert.deepEqual(reads.map(({ bundle, server }) => [bundle, server]), [["all", "http"], ["all", "sse"]]);
        });
        await assert.rejects(client.readResource(uri), /More than one server/);
      });

      await t.test("answers the questions of members of both eras", async () => {
        for (const member of ["py", "ts"]) assert.equal(await client.callTool(`${member}__interview`), "Alice: Sampled words");
        assert.match(await client.callTool("sse__trigger-elicitation-request"), /Name: Alice/);
      });

      for (const [member, other] of [["py", "ts"], ["ts", "py"]]) {
        await t.test(`gets progress from ${member}, and cancels the call`, async () => {
          const label = randomUUID();
          await client.cancelTool(`${member}__wait`, { label });
          await eventually(async () => assert.equal(await client.callTool(`${member}__was_cancelled`, { label }), "yes"));
        });

        await t.test(`hears of a resource of ${member} but not of its namesake, and of a new tool`, async () => {
          const [uri, name] = [`note://${randomUUID()}`, randomUUID()];
          await client.watch(`mcpgate://${member}/${uri}`);
          for (const toucher of [other, member]) await client.callTool(`${toucher}__touch`, { uri });
          const updates = () => heard(client, "resources/updated").map(({ uri }) => uri).filter((outer) => outer.endsWith(uri));
          await eventually(() => assert.deepEqual(updates(), [`mcpgate://${member}/${uri}`]));

          const before = heard(client, "tools/list_changed").length;
          await client.callTool(`${member}__add_tool`, { name });
          await eventually(() => assert.ok(heard(client, "tools/list_changed").length > before));
          assert.ok((await client.listTools()).includes(`${member}__${name}`));
        });
      }

      if (sdk === python) return;

      await t.test("fills in a member's template, with its completions", async () => {
        const uri = "mcpgate://sse/demo://resource/dynamic/text/{resourceId}";
        assert.ok((await client.raw.listResourceTemplates()).resourceTemplates.some(({ uriTemplate }) => uriTemplate === uri));
        const complete = async (ref, name, value) => (await client.raw.complete({ ref, argument: { name, value } })).completion.values;
        assert.deepEqual(await complete({ type: "ref/resource", uri }, "resourceId", "7"), ["7"]);
        assert.match(await client.readResource(uri.replace("{resourceId}", "7")), /^Resource 7:/);
        assert.deepEqual(await complete({ type: "ref/prompt", name: "http__completable-prompt" }, "department", "Eng"), ["Engineering"]);
      });

      await t.test("follows a link in a tool's result", async () => {
        const { content } = await client.raw.callTool({ name: "http__get-resource-links", arguments: { count: 2 } });
        const { uri } = content.find(({ type, uri }) => type === "resource_link" && uri.includes("/text/"));
        assert.match(uri, /^mcpgate:\/\/http\//);
        assert.match(await client.readResource(uri), /^Resource \d:/);
      });

      if (sdk !== typescript1) return;

      await t.test("runs a member's task to its end", async () => {
        const call = { name: "http__simulate-research-query", arguments: { topic: "bundles" } };
        const steps = await Array.fromAsync(client.raw.experimental.tasks.callToolStream(call, undefined, { task: {} }));
        assert.ifError(steps.at(-1).error);
        assert.match(steps[0].task.taskId, /^http__/);
        assert.match(steps.at(-1).result.content[0].text, /Research Report: bundles/);
      });
    });
  }
});

test("members that are dead, silent or forbidden hide nothing else", async (t) => {
  const backend = await stateless.start(t);
  const urlOf = async (handle) => `http://127.0.0.1:${await listen(t, createServer(handle))}/mcp`;
  const members = {
    dead: { url: await urlOf((request) => request.socket.destroy()) },
    crashing: { command: [process.execPath, "--eval", "process.exit(1)"] },
    silent: { url: await urlOf(() => {}) },
    hers: { url: backend.url, allow: ["user:alice"] },
    tracker: { url: backend.url, path: false, rules: [{ tools: ["delete_*"], allow: ["user:alice"] }] },
  };
  const servers = { ...members, all: { bundle: Object.keys(members), timeout: "2s" } };
  const gateway = await startGatewayFor(t, servers, { users: [ALICE, BOB] });
  assert.equal((await fetch(gateway.urlOf("tracker"), { method: "POST" })).status, 404);

  // Side by side, since each waits for the silent member.
  async function visit(sdk) {
    const [alice, bob] = await Promise.all([ALICE, BOB].map((user) => connect(t, sdk, { url: gateway.urlOf("all"), person: new Person({ user }) })));
    const [hers, his] = await Promise.all([alice.listTools(), bob.listTools()]);
    assert.deepEqual(hers, ["hers", "tracker"].flatMap((member) => stateless.tools.map((name) => `${member}__${name}`)));
    assert.deepEqual(his, ["tracker__echo", "tracker__export", "tracker__greet"]);
    for (const name of ["hers__echo", "tracker__delete_issue"]) await assert.rejects(bob.callTool(name, { text: "Hi" }), /unknown tool/i);
    assert.equal(await bob.callTool("tracker__echo", { text: "Hi" }), "Hi");
  }
  await Promise.all([typescript1, typescript2].map(visit));
  assert.deepEqual(backend.called(), ["echo", "echo"]);
});
