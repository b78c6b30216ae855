// The MCP project's own conformance suite for authorization servers.

import assert from "node:assert/strict";
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { stateless } from "./servers/stateless.js";
import { startGateway } from "./support/gateway.js";
import { freePort } from "./support/loopback.js";
import { Person } from "./support/person.js";
import { start } from "./support/process.js";
import { scratchDirectory } from "./support/scratch.js";

const SUITE = join(import.meta.dirname, "node_modules/.bin/conformance");
// The suite never sends a secret to a server that also takes public clients.
const CONFIG = '[clients.conformance]\nredirect_uris = ["http://127.0.0.1/callback"]';

test("every authorization check of the conformance suite succeeds", async (t) => {
  const gateway = await startGateway(t, await stateless.start(t), CONFIG);
  const results = scratchDirectory();
  const suite = start(t, process.execPath, [
    SUITE,
    "authorization",
    `--url=${gateway.origin}`,
    `--resource=${gateway.url}`,
    "--client-id=conformance",
    `--port=${await freePort()}`,
    `--output-dir=${results}`,
  ]);
  const [authorizationUrl] = await suite.printed(/^http\S+\/authorize\?\S+(?=\n)/m);
  await suite.printed(/Callback server started/);
  await new Person().authorize(authorizationUrl);
  assert.equal(await suite.exited, 0, suite.transcript());

  // It also exits with 0 after a warning or a skipped check.
  const checks = [];
  for (const scenario of await readdir(results)) {
    checks.push(...JSON.parse(await readFile(join(results, scenario, "checks.json"), "utf8")));
  }
  assert.deepEqual(checks.map(({ id, status }) => `${id}: ${status}`).sort(), [
    "authorization-code-grant: SUCCESS",
    "authorization-server-metadata-cimd: SUCCESS",
    "authorization-server-metadata: SUCCESS",
  ]);
});
