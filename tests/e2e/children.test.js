// What a stdio server gets from the gateway, and what is kept apart between its users.

import assert from "node:assert/strict";
import { test } from "node:test";
import { typescript1, typescript2 } from "./clients/typescript.js";
import { everything, memory } from "./servers/programs.js";
import { addUser, ALICE, BOB, startGatewayFor, startMcpgate } from "./support/gateway.js";
import { connect, SDKS } from "./support/matrix.js";
import { Person } from "./support/person.js";
import { scratchDirectory } from "./support/scratch.js";

const users = [ALICE, BOB];

test("`serve -- COMMAND` serves a program at /mcp, without the gateway's environment", async (t) => {
  const cwd = scratchDirectory();
  await addUser(t, cwd, ALICE);
  const { url, origin } = await startMcpgate(t, ["serve", "--", ...everything.stdio().command], cwd);
  assert.equal(url, `${origin}/mcp`);
  const client = await connect(t, typescript2, { url, person: new Person() });
  const env = JSON.parse(await client.callTool("get-env"));
  assert.deepEqual([env.PATH, env.ONLY_FOR_THE_GATEWAY], [process.env.PATH, undefined]);
});

test("server-memory keeps a graph for each user, whichever client they use", async (t) => {
  const keys = { ...memory, env: { MEMORY_FILE_PATH: "{user_dir}/memory.jsonl" } };
  const url = (await startGatewayFor(t, { memory: keys }, { users })).urlOf("memory");
  const people = users.map((user) => ({ user, person: new Person({ user }), written: [] }));
  for (const sdk of SDKS) {
    for (const { user, person, written } of people) {
      const client = await connect(t, sdk, { url, person });
      const name = `${user.username} with ${sdk.name}`;
      await client.callTool("create_entities", { entities: [{ name, entityType: "note", observations: [] }] });
      written.push(name);
      const { entities } = JSON.parse(await client.callTool("read_graph"));
      assert.deepEqual(entities.map(({ name }) => name), written);
    }
  }
});

test("two users who send equal ids at once", async (t) => {
  const isolations = ["shared", "user", "session"];
  const servers = Object.fromEntries(isolations.map((isolate) => [isolate, { ...everything.stdio(), isolate }]));
  const gateway = await startGatewayFor(t, servers, { users });
  const people = users.map((user) => new Person({ user }));

  async function connectRecording(t, sdk, url, person) {
    const ids = [];
    function record(target, init) {
      if (String(init?.body).includes('"tools/call"')) ids.push(JSON.parse(init.body).id);
      return fetch(target, init);
    }
    return { ids, client: await connect(t, sdk, { url, person, fetch: record }) };
  }

  for (const isolate of isolations) {
    for (const sdk of [typescript1, typescript2]) {
      await t.test(`get only their own answers and progress: ${sdk.name}, isolate = ${isolate}`, async (t) => {
        const callers = await Promise.all(people.map((person) => connectRecording(t, sdk, gateway.urlOf(isolate), person)));
        async function work({ client }, index) {
          const [steps, seen] = [4 * (index + 1), []];
          const messages = Array.from({ length: 10 }, (_, number) => `${users[index].username} ${number}`);
          const [slow, ...echoes] = await Promise.all([
            client.callTool("trigger-long-running-operation", { duration: 0.5, steps }, (progress) => seen.push(progress)),
            ...messages.map((message) => client.callTool("echo", { message })),
          ]);
          assert.match(slow, new RegExp(`Steps: ${steps}\\.`));
          assert.deepEqual(echoes, messages.map((message) => `Echo: ${message}`));
          // The SDKs use a call's id as its progress token, and may drop the step that comes with the result.
          const allButLast = Array.from({ length: steps - 1 }, (_, step) => step + 1);
          assert.deepEqual(seen.at(-1) === steps ? seen.slice(0, -1) : seen, allButLast);
        }
        await Promise.all(callers.map(work));
        const [hers, his] = callers.map(({ ids }) => new Set(ids));
        assert.equal(hers.size, 11);
        assert.deepEqual(hers, his);
      });
    }
  }

  await t.test("cannot be asked anything by a child that they share", async (t) => {
    const client = await connect(t, typescript1, { url: gateway.urlOf("shared"), person: people[0] });
    // The server lists these tools only for a client that has the capability.
    const tools = await client.listTools();
    assert.deepEqual(tools.filter((name) => /^echo$|elicitation|sampling/.test(name)), ["echo"]);
    assert.equal(client.capabilities.logging, undefined);
  });
});
