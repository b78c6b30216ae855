// A public SCIM checker against the provisioning endpoint.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { join } from "node:path";
import { test } from "node:test";
import { stateful } from "./servers/stateful.js";
import { startGateway } from "./support/gateway.js";
import { PYTHON, run } from "./support/process.js";
import { startProvider } from "./support/provider.js";

// The checker stops early when discovery fails, and tests only what the schemas declare.
const MIN_SUCCESSES = 116;

test("scim2-tester finds no error", async (t) => {
  const [provider, token] = [await startProvider(t, "acme"), randomBytes(32).toString("hex")];
  const gateway = await startGateway(t, await stateful.start(t), `${provider.config}\nscim_token = "${token}"`);
  const script = join(import.meta.dirname, "clients/scim_checker.py");
  const results = JSON.parse(await run(t, PYTHON, [script, `${gateway.origin}/scim/acme/v2`, token]));
  const having = (...statuses) => results.filter(({ status }) => statuses.includes(status));

  for (const { status, title, reason } of having("DEVIATION", "SKIPPED")) t.diagnostic(`${status} ${title}: ${reason}`);
  assert.deepEqual(having("ERROR", "CRITICAL"), []);
  const successes = having("SUCCESS").length;
  assert.ok(successes >= MIN_SUCCESSES, `only ${successes} checks succeeded`);
});
