// Every official client against a server on each of its transports.

import assert from "node:assert/strict";
import { python } from "../clients/python.js";
import { typescript1, typescript2 } from "../clients/typescript.js";
import { onEachTransport } from "../servers/programs.js";
import { startGatewayFor } from "./gateway.js";
import { Person } from "./person.js";

export const SDKS = [typescript1, typescript2, python];

/** Connects, and fails if the client had to fall back to another revision than its newest. */
export async function connect(t, sdk, options) {
  const client = await sdk.connect(t, options);
  assert.equal(client.revision, sdk.revision);
  return client;
}

/** A server that came to speak both eras would leave the bridge untested. */
async function assertSpeaksOnly(t, era, { url }) {
  if (era === "stateless") await assert.rejects(typescript1.connect(t, { url }), /-32022/);
  else assert.equal((await typescript2.connect(t, { url })).revision, typescript1.revision);
}

/** Runs `body` as a subtest for each pair. They share the gateway and the servers, which are slow to start. */
export async function forEachPair(t, server, era, body) {
  const servers = await onEachTransport(t, server);
  await t.test(`directly, it is ${era}-only`, (t) => assertSpeaksOnly(t, era, servers.http));
  const [gateway, person] = [await startGatewayFor(t, servers), new Person()];
  for (const transport of Object.keys(servers)) {
    for (const sdk of SDKS) {
      await t.test(`${sdk.name} over ${transport}`, (t) => {
        const open = (options) => connect(t, sdk, { url: gateway.urlOf(transport), person, ...options });
        return body(t, { sdk, transport, open });
      });
    }
  }
}

/** The params of each notification with this method that a client has had. */
export const heard = (client, method) =>
  client.notifications.filter((sent) => sent.method === `notifications/${method}`).map(({ params }) => params);
