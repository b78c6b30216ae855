// The wall clock jumps, for the gateway's process alone. The monotonic clock goes on, as it does in life.

import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { startBackend } from "./backend.js";
import { fakeClock } from "./faketime.js";
import { expectOAuthError, expectStatus, issued, launch, STORES } from "./gateway.js";

const [MINUTE, HOUR, DAY] = [60, 3600, 86_400];
const LIMITS = 'limits = [{ tools = ["metered"], quota = "3/day" }, { tools = ["paced"], rate = "3/hour" }]';

async function startWithClock(t, keys) {
  const { env, set } = await fakeClock(t);
  // The test begins at noon, so that no quota's day ends by itself.
  const toNoon = DAY / 2 - (Math.floor(Date.now() / 1000) % DAY);
  /** Sets the clock to so many seconds from where it began. */
  const setClock = (seconds) => set(`${toNoon + seconds < 0 ? "" : "+"}${toNoon + seconds}`);
  await setClock(0);
  const gateway = await launch(t, [keys, (await startBackend(t)).as(), LIMITS].join("\n"), { env });
  return { gateway, browser: await gateway.signedIn(), setClock };
}

/** How many of five calls go through. */
async function admitted(gateway, tokens, tool) {
  let count = 0;
  for (let call = 0; call < 5; call++) {
    const answer = await gateway.call(tokens, tool);
    if (answer.status !== 429) count += Boolean(expectStatus(answer, 200));
  }
  return count;
}

const CASES = {
  async "forward, each thing expires at its time"({ gateway, browser, setClock }) {
    const [code, first] = [await browser.code(), await browser.tokens()];
    expectStatus(await gateway.call(first), 200);
    await setClock(2 * HOUR);
    expectOAuthError(await gateway.redeem(code), 400, "invalid_grant");
    expectStatus(await gateway.call(first), 401);
    const second = issued(await gateway.refresh(first));
    expectStatus(await gateway.call(second), 200);
    expectStatus(await browser.open("/account"), 200);
    await setClock(15 * DAY);
    expectOAuthError(await gateway.refresh(second), 400, "invalid_grant");
    expectStatus(await browser.open("/account"), 303);
    expectStatus(await gateway.send("/readyz"), 200);
    expectStatus(await gateway.call(await (await gateway.signedIn()).tokens()), 200);
  },

  async "back, what was live works and what was used or revoked does not"({ gateway, browser, setClock }) {
    const [code, live, revoked, revokedLater] = [await browser.code(), await browser.tokens(), await browser.tokens(), await browser.tokens()];
    issued(await gateway.redeem(code));
    expectStatus(await gateway.revoke(revoked), 200);
    expectStatus(await gateway.call(revokedLater), 200);
    await setClock(-2 * DAY);
    expectOAuthError(await gateway.redeem(code), 400, "invalid_grant");
    expectStatus(await gateway.revoke(revokedLater), 200);
    for (const tokens of [revoked, revokedLater]) expectStatus(await gateway.call(tokens), 401);
    expectStatus(await gateway.call(issued(await gateway.refresh(live))), 200);
    expectStatus(await gateway.call(await (await gateway.signedIn()).tokens()), 200);
  },

  async "back, `refresh_grace` grows no longer"({ gateway, browser, setClock }) {
    const replaced = await browser.tokens();
    issued(await gateway.refresh(replaced));
    await setClock(-DAY + 10 * MINUTE);
    expectOAuthError(await gateway.refresh(replaced), 400, "invalid_grant");
  },

  async "either way, a rate is not refilled and no day's quota comes twice"({ gateway, browser, setClock }) {
    let tokens = await browser.tokens();
    async function admittedAt(seconds) {
      await setClock(seconds);
      tokens = issued(await gateway.refresh(tokens));
      return [await admitted(gateway, tokens, "paced"), await admitted(gateway, tokens, "metered")];
    }
    assert.deepEqual(await admittedAt(0), [3, 3]);
    assert.deepEqual(await admittedAt(-2 * HOUR), [0, 0]);
    assert.deepEqual(await admittedAt(DAY), [0, 3]);
    assert.deepEqual(await admittedAt(0), [0, 0]);
    assert.deepEqual(await admittedAt(DAY), [0, 0]);
  },

  async "forward and back, quotas follow the corrected calendar"({ gateway, browser, setClock }) {
    const tokens = await browser.tokens();
    await setClock(10 * DAY);
    const early = issued(await gateway.refresh(tokens));
    assert.equal(await admitted(gateway, early, "metered"), 3);
    await setClock(DAY);
    assert.equal(await admitted(gateway, issued(await gateway.refresh(early)), "metered"), 3);
  },
};

for (const [store, createStore] of Object.entries(STORES)) {
  describe(`on ${store}, when the clock jumps`, { concurrency: 2 }, () => {
    for (const [name, run] of Object.entries(CASES)) {
      test(name, async (t) => run(await startWithClock(t, (await createStore(t)).keys)));
    }
  });
}
