// The MCP project's own conformance suite for servers: what passes directly must pass through the gateway.

import assert from "node:assert/strict";
import { test } from "node:test";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { typescript1 } from "./clients/typescript.js";
import { startFixture } from "./servers/conformance/http.js";
import { fixture } from "./servers/programs.js";
import { DEPENDING_ON_TIMING, EXCEPTIONS } from "./support/conformance-exceptions.js";
import { startSuite } from "./support/conformance.js";
import { startGatewayFor } from "./support/gateway.js";
import { Person } from "./support/person.js";
import { startRelay } from "./support/relay.js";

// The counts include the scenarios that the suite runs but does not score.
const REVISIONS = [
  { revision: "2025-11-25", scenarios: 33, era: "handshake", other: "stateless" },
  { revision: "2026-07-28", scenarios: 50, era: "stateless", other: "handshake" },
];

const run = (t, url, revision) => startSuite(t, ["server", `--url=${url}`, `--requirements=${revision}`]).results();
const isFault = ({ status }) => status === "FAILURE" || status === "WARNING";
const successes = (checks) => checks.filter(({ status }) => status === "SUCCESS").map(({ id }) => id);

/** The checks of a scenario that went worse than they did directly. One that was skipped or never reached counts. */
function setbacks(direct, checks = []) {
  const lost = successes(direct).filter((id) => !successes(checks).includes(id));
  return new Map([...lost.map((id) => [id, "no longer succeeds"]), ...checks.filter(isFault).map((check) => [check.id, check.errorMessage])]);
}

/** An exception names a whole scenario, or one check as `scenario/check`. */
function assertNoWorse(direct, results, exceptions) {
  const [unexplained, unused] = [[], new Set(Object.keys(exceptions).filter((name) => !(name in DEPENDING_ON_TIMING)))];
  for (const [scenario, checks] of direct) {
    for (const [id, message] of setbacks(checks, results.get(scenario))) {
      const name = [`${scenario}/${id}`, scenario].find((name) => name in exceptions);
      if (name) unused.delete(name);
      else unexplained.push(`${scenario}/${id}: ${message}`);
    }
  }
  assert.deepEqual({ unexplained, passingAfterAll: [...unused] }, { unexplained: [], passingAfterAll: [] });
}

/** Each set of capabilities gets a child of its own, and the suite would not wait 600 ms for one to start. */
async function startChildren(url) {
  for (const capabilities of [{}, { elicitation: {} }]) {
    const client = new Client({ name: "warm-up", version: "1" }, { versionNegotiation: { mode: "auto" }, capabilities });
    await client.connect(new StreamableHTTPClientTransport(new URL(url)));
    await client.callTool({ name: "test_simple_text" });
    await client.close();
  }
}

for (const { revision, scenarios, era, other } of REVISIONS) {
  test(`the requirements of ${revision}`, async (t) => {
    const url = await startFixture(t, "both");
    const direct = await run(t, url, revision);
    assert.equal(direct.size, scenarios);
    assert.deepEqual([...direct.values()].flat().filter(isFault), [], "the fixture itself must pass");

    const routes = {
      http: { url },
      stdio: { ...fixture(era), roots: true },
      "bridged-http": { url: await startFixture(t, other) },
      "bridged-stdio": { ...fixture(other), roots: true },
    };
    const [gateway, person] = [await startGatewayFor(t, routes), new Person()];
    for (const route of Object.keys(routes)) {
      await t.test(route, async (t) => {
        const client = await typescript1.connect(t, { url: gateway.urlOf(route), person });
        const relay = await startRelay(t, gateway.urlOf(route), client.tokens().access_token);
        if (route === "bridged-stdio" && era === "stateless") await startChildren(relay);
        const results = await run(t, relay, revision);
        const whole = [...direct].filter(([scenario, checks]) => setbacks(checks, results.get(scenario)).size === 0);
        t.diagnostic(`${whole.length} of ${scenarios} scenarios do as well as directly`);
        assertNoWorse(direct, results, EXCEPTIONS[revision][route]);
      });
    }
  });
}
