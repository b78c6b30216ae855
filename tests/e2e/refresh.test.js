// Parallel calls that all find the access token expired.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { typescript1, typescript2 } from "./clients/typescript.js";
import { stateful } from "./servers/stateful.js";
import { stateless } from "./servers/stateless.js";
import { startGateway } from "./support/gateway.js";
import { Person } from "./support/person.js";

// Long enough for a refreshed token to outlast the retried calls on a busy machine.
const CONFIG = '[tokens]\naccess_ttl = "8s"';
const TEXTS = ["a", "b", "c", "d", "e"];

async function expiryOf(token, url) {
  // The gateway authenticates before it refuses the method, so this probe reaches no server.
  const probe = () => fetch(url, { method: "HEAD", headers: { authorization: `Bearer ${token}` } });
  while ((await probe()).status !== 401) await setTimeout(100);
}

for (const [sdk, server] of [
  [typescript1, stateful],
  [typescript2, stateless],
]) {
  test(`${sdk.name}: racing refreshes all succeed, and the grant lives on`, async (t) => {
    const { url } = await startGateway(t, await server.start(t), CONFIG);
    const [person, presented] = [new Person(), []];
    const watch = (target, init) => {
      if (init?.body instanceof URLSearchParams) presented.push(...init.body.getAll("refresh_token"));
      return fetch(target, init);
    };
    const client = await sdk.connect(t, { url, person, fetch: watch });
    const first = client.tokens();

    await expiryOf(first.access_token, url);
    assert.deepEqual(await Promise.all(TEXTS.map((text) => client.callTool("echo", { text }))), TEXTS);
    assert.ok(presented.filter((token) => token === first.refresh_token).length > 1, "no refreshes raced");
    assert.notEqual(client.tokens().refresh_token, first.refresh_token);

    await expiryOf(client.tokens().access_token, url);
    assert.equal(await client.callTool("echo", { text: "later" }), "later");
    assert.equal(person.consents.length, 1, "the person was asked again");
  });
}
