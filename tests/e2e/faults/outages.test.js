// PostgreSQL, Redis and a provider go away and come back. The tests mostly wait, so they run side by side.

import assert from "node:assert/strict";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { after, describe, test } from "node:test";
import { eventually } from "../support/eventually.js";
import { ALICE } from "../support/gateway.js";
import { onDatabase, startPostgres } from "../support/postgres.js";
import { startRedis } from "../support/redis.js";
import { startBackend } from "./backend.js";
import { expectOAuthError, expectStatus, issued, launch, toolCall } from "./gateway.js";
import { IS_LONG, times, within } from "./plan.js";
import { startProvider } from "./provider.js";
import { startRelay } from "./relay.js";

const postgres = await startPostgres({ after });
const OUTAGES = { stopped: "stop", frozen: "freeze" };

/** A gateway whose grant `warm` is in memory, and whose grant `cold` is only in the store. */
async function startOnPostgres(t) {
  const [database, backend] = [await postgres.createDatabase(), await startBackend(t)];
  const relay = await startRelay(t, database.url);
  const limits = 'limits = [{ tools = ["metered"], quota = "1000/day" }]';
  const gateway = await launch(t, [onDatabase(relay.url), 'drain_timeout = "1s"', backend.as(), limits].join("\n"));
  const browser = await gateway.signedIn();
  const [warm, cold] = [await browser.tokens(), await browser.tokens()];
  expectStatus(await gateway.call(warm), 200);
  return { database, relay, gateway, browser, warm, cold };
}

/** Keeps the store busy until `fault` has struck, so that it finds queries under way. Each must get an answer. */
async function strikeUnderLoad({ gateway, browser }, fault) {
  const grants = await times(3, () => browser.tokens());
  let answers = 0;
  await times(grants.length, async (index) => {
    while (answers < 12) {
      const answer = await gateway.refresh(grants[index]);
      if (answer.status === 200) grants[index] = answer.json;
      else expectOAuthError(answer, 503, "temporarily_unavailable");
      if (++answers === 10) fault();
    }
  });
  return grants;
}

/** Has `fault` strike while the trail is being written. */
async function strikeTheTrail({ relay, gateway, warm }, fault) {
  const struck = relay.upon("last_words", fault);
  expectStatus(await gateway.call(warm, "last_words"), 200);
  await within(25, "the trail is written", struck);
}

describe("PostgreSQL", { concurrency: true }, () => {
  for (const [outage, begin] of Object.entries(OUTAGES)) {
    test(`while it is ${outage}, what needs it gets 503 and the rest goes on; then all works again`, async (t) => {
      const setting = await startOnPostgres(t);
      const { relay, gateway, browser, warm, cold } = setting;
      const [stranger, code, doomed] = [gateway.browser(), await browser.code(), await browser.tokens()];
      const [signInPage, consentPage] = [await stranger.open("/signin"), await browser.consentPage()];
      const struck = Promise.withResolvers();
      const load = strikeUnderLoad(setting, () => struck.resolve(relay[begin]()));
      await Promise.race([struck.promise, load]);

      expectStatus(await gateway.call(warm), 200);
      expectStatus(await gateway.send("/healthz"), 200);
      const oauth = [gateway.refresh(warm), gateway.redeem(code), gateway.revoke(doomed), gateway.register()];
      const pages = [browser.open("/account"), browser.allow(consentPage), stranger.submit(signInPage, "/signin", ALICE)];
      // Calls for one grant, or on one quota, must not each wait their turn to fail.
      const calls = [times(8, () => gateway.call(cold)), times(8, () => gateway.call(warm, "metered"))];
      const [grants] = await Promise.all([
        load,
        ...oauth.map(async (answer) => expectOAuthError(await answer, 503, "temporarily_unavailable")),
        ...pages.map(async (answer) => assert.match(expectStatus(await answer, 503).text, /<h1>/)),
        ...calls.map(async (answers) => (await answers).forEach((answer) => assert.ok(expectStatus(answer, 503).json.error.message))),
      ]);

      relay.restore();
      await eventually(async () => expectStatus(await gateway.call(cold, "metered"), 200));
      for (const tokens of [warm, ...grants]) issued(await gateway.refresh(tokens));
      issued(await gateway.redeem(code));
      expectStatus(await browser.open("/account"), 200);
      await eventually(async () => assert.equal((await gateway.trail("--tool", "echo", "--outcome", "ok")).length, 2));
    });

    test(`SIGTERM ends the gateway while it is ${outage}`, async (t) => {
      const { relay, gateway, warm } = await startOnPostgres(t);
      expectStatus(await gateway.call(warm, "metered"), 200);
      await strikeTheTrail({ relay, gateway, warm }, relay[begin]);
      // The manual asks for 15 s besides `drain_timeout`.
      assert.equal(await within(30, "the gateway exits", gateway.process.stop("SIGTERM")), 1);
      assert.match(gateway.process.output.stderr, /audit trail could not be written/);
    });

    if (!IS_LONG) continue;
    test(`after it is ${outage} for 30 s, calls and streams end; a revocation meanwhile holds when it is back`, async (t) => {
      const { database, relay, gateway, warm, cold } = await startOnPostgres(t);
      const [stream] = await once(gateway.open("/tracker/mcp", toolCall(warm, "quiet_stream")), "response");
      expectStatus(await gateway.call(cold), 200);
      relay[begin]();
      assert.match(await within(60, "the stream ends", text(stream)), /"error"/);
      expectStatus(await gateway.call(warm), 503);
      expectStatus(await gateway.send("/readyz"), 503);
      expectStatus(await gateway.send("/healthz"), 200);

      const replica = await launchReplica(t, database);
      expectStatus(await replica.revoke(cold), 200);
      relay.restore();
      await eventually(async () => expectStatus(await gateway.send("/readyz"), 200));
      expectStatus(await gateway.call(cold), 401);
      expectStatus(await gateway.call(warm), 200);
    });
  }

  test("when the server ends every session, the gateway connects again", async (t) => {
    const setting = await startOnPostgres(t);
    const { database, gateway } = setting;
    const others = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    assert.match(await database.query(`SELECT pg_terminate_backend(pid) ${others}`), /^t/);
    await eventually(async () => issued(await gateway.refresh(setting.warm)));
    expectStatus(await gateway.call(setting.cold, "metered"), 200);
  });

  if (!IS_LONG) return;
  test("after a failover that leaves the old connections silent, requests and the trail work again", async (t) => {
    const setting = await startOnPostgres(t);
    const { relay, gateway, cold } = setting;
    await strikeTheTrail(setting, relay.strand);
    await eventually(async () => expectStatus(await setting.browser.open("/account"), 200));
    const grants = await strikeUnderLoad(setting, relay.strand);
    for (const tokens of grants) await eventually(async () => issued(await gateway.refresh(tokens)));
    await eventually(async () => expectStatus(await gateway.call(cold, "metered"), 200));
    await eventually(async () => assert.equal((await gateway.trail("--tool", "metered", "--outcome", "ok")).length, 1));
  });
});

async function launchReplica(t, database) {
  return launch(t, `${onDatabase(database.url)}\n${(await startBackend(t)).as()}`, { addsUser: false });
}

describe("Redis and a provider", { concurrency: true }, () => {
  for (const [outage, begin] of Object.entries(OUTAGES)) {
    test(`while Redis is ${outage} the gateway limits by itself, and then shares again`, async (t) => {
      const [redis, backend] = [await startRedis(t), await startBackend(t)];
      const limits = 'limits = [{ tools = ["during"], rate = "5/day" }, { tools = ["later"], rate = "5/day" }]';
      const gateway = await launch(t, [`redis = "${redis.url}"`, backend.as(), limits].join("\n"));
      const tokens = await (await gateway.signedIn()).tokens();
      const statuses = async (tool) => (await times(8, () => gateway.call(tokens, tool))).map(({ status }) => status).sort();
      const fiveOfEight = [200, 200, 200, 200, 200, 429, 429, 429];
      expectStatus(await gateway.call(tokens), 200);

      if (outage === "frozen") redis.child.kill("SIGSTOP");
      else await redis.stop("SIGKILL");
      try {
        assert.deepEqual(await statuses("during"), fiveOfEight);
        expectStatus(await gateway.send("/readyz"), 200);
        await within(10, "the log tells of the outage", gateway.process.logged(/Redis is unreachable/));
      } finally {
        redis.child.kill("SIGCONT");
      }
      if (outage === "stopped") await startRedis(t, { port: redis.port });
      await within(30, "the log tells of the return", gateway.process.logged(/Redis is back/));
      assert.deepEqual(await statuses("later"), fiveOfEight);
      // Only Redis remembers a rate across a restart.
      await gateway.kill();
      await gateway.start();
      await eventually(async () => expectStatus(await gateway.call(tokens, "later"), 429));
      assert.equal(backend.callsOf("later"), 5);
    });

    test(`while a provider is ${outage} sign-ins fail clearly and nobody loses access; then they work again`, async (t) => {
      const [provider, backend] = [await startProvider(t), await startBackend(t)];
      const gateway = await launch(t, `${provider.config}\n${backend.as()}`);
      const [erin, late] = [gateway.browser(), gateway.browser()];
      expectStatus(await provider.comeBack(erin, await provider.leave(erin)), 303);
      const [tokens, departure] = [await erin.tokens(), await provider.leave(late)];

      provider[begin]();
      assert.match(expectStatus(await provider.comeBack(late, departure), 502).text, /cannot be reached/);
      await within(30, "a recheck fails", gateway.process.logged(/recheck: /));
      expectStatus(await gateway.call(issued(await gateway.refresh(tokens))), 200);
      await gateway.signedIn();

      provider.restore();
      expectStatus(await provider.comeBack(late, await provider.leave(late)), 303);
      const { rechecks } = provider;
      await eventually(() => assert.ok(provider.rechecks > rechecks));
      expectStatus(await gateway.call(tokens), 200);
    });

    test(`the gateway starts while a provider is ${outage}, and finds it later`, async (t) => {
      const [provider, backend] = [await startProvider(t), await startBackend(t)];
      provider[begin]();
      const gateway = await launch(t, `${provider.config}\n${backend.as()}`);
      for (const answer of await times(6, () => provider.leave(gateway.browser()))) expectStatus(answer, 502);
      provider.restore();
      const erin = gateway.browser();
      await eventually(async () => expectStatus(await provider.comeBack(erin, await provider.leave(erin)), 303));
    });
  }
});
