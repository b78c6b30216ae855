// The MCP project's own conformance suite for authorization servers.

import assert from "node:assert/strict";
import { test } from "node:test";
import { stateless } from "./servers/stateless.js";
import { startSuite } from "./support/conformance.js";
import { startGateway } from "./support/gateway.js";
import { freePort } from "./support/loopback.js";
import { Person } from "./support/person.js";

// The suite never sends a secret to a server that also takes public clients.
const CONFIG = '[clients.conformance]\nredirect_uris = ["http://127.0.0.1/callback"]';

test("every authorization check of the conformance suite succeeds", async (t) => {
  const gateway = await startGateway(t, await stateless.start(t), CONFIG);
  const suite = startSuite(t, [
    "authorization",
    `--url=${gateway.origin}`,
    `--resource=${gateway.url}`,
    "--client-id=conformance",
    `--port=${await freePort()}`,
  ]);
  const [authorizationUrl] = await suite.printed(/^http\S+\/authorize\?\S+(?=\n)/m);
  await suite.printed(/Callback server started/);
  await new Person().authorize(authorizationUrl);
  assert.equal(await suite.exited, 0, suite.transcript());

  // It also exits with 0 after a warning or a skipped check.
  const checks = [...(await suite.results()).values()].flat();
  assert.deepEqual(checks.map(({ id, status }) => `${id}: ${status}`).sort(), [
    "authorization-code-grant: SUCCESS",
    "authorization-server-metadata-cimd: SUCCESS",
    "authorization-server-metadata: SUCCESS",
  ]);
});
