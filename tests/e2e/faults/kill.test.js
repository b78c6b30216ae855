// `kill -9` under load, against a model of what the gateway has acknowledged. A request that got no answer may have
// happened or not; everything else must be just as it was answered.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { startBackend } from "./backend.js";
import { expectOAuthError, expectStatus, issued, launch, STORES } from "./gateway.js";
import { inLanes, IS_LONG, SEED, seeded } from "./plan.js";

const ACTS = ["signIn", "consent", "redeem", "refresh", "revoke", "spend"];
const KILLS = IS_LONG ? 200 : ACTS.length;
const [QUOTA, KILLS_PER_QUOTA] = [96, 3];
/** A block, and the call in progress. */
const WASTE_PER_KILL = QUOTA / 32 + 1;
const quotaTool = (round) => `spend_${Math.floor(round / KILLS_PER_QUOTA)}`;

/** A grant is `granted`, `live` or `ended`, or in doubt: `redeeming`, `refreshing` or `revoking`. */
class Model {
  grants = [];
  browsers = [];
  /** The grants that have changed since the last check. */
  touched = new Set();
  acknowledged = Object.fromEntries(ACTS.map((act) => [act, 0]));

  constructor(gateway, browser, spender) {
    Object.assign(this, { gateway, browser, spender });
  }

  #all(state) {
    return this.grants.filter((grant) => grant.state === state);
  }

  /** Whether `act` has something to work on. The bounds keep the acts in step. */
  allows(act) {
    const [granted, live] = [this.#all("granted").length, this.#all("live").length];
    return { consent: granted < 3, redeem: granted > 0 && live < 6, refresh: live > 0, revoke: live > 2 }[act] ?? true;
  }

  #take(state, doubt) {
    const [grant] = this.#all(state);
    grant.state = doubt;
    this.touched.add(grant);
    return grant;
  }

  async signIn() {
    this.browsers.push(await this.gateway.signedIn());
  }

  async consent() {
    const grant = { state: "granted", code: await this.browser.code() };
    this.grants.push(grant);
    this.touched.add(grant);
  }

  async redeem() {
    const grant = this.#take("granted", "redeeming");
    Object.assign(grant, { tokens: issued(await this.gateway.redeem(grant.code)), state: "live" });
  }

  async refresh() {
    const grant = this.#take("live", "refreshing");
    Object.assign(grant, { tokens: issued(await this.gateway.refresh(grant.tokens)), state: "live" });
  }

  async revoke() {
    const grant = this.#take("live", "revoking");
    expectStatus(await this.gateway.revoke(grant.tokens), 200);
    grant.state = "ended";
  }

  /** Returns whether the quota had a call left. */
  async spend(round) {
    const answer = await this.gateway.call(this.spender, quotaTool(round));
    return answer.status !== 429 && Boolean(expectStatus(answer, 200));
  }

  /** Settles a doubt, and fails unless the gateway agrees with the rest. A replay of the code ends a grant. */
  async check(grant, replaysCode) {
    const { gateway } = this;
    if (grant.state === "granted" || grant.state === "redeeming") {
      const answer = await gateway.redeem(grant.code);
      if (grant.state === "redeeming" && answer.status === 400) grant.state = "ended";
      else Object.assign(grant, { tokens: issued(answer), state: "live" });
    }
    if (grant.state === "revoking") grant.state = (await gateway.call(grant.tokens)).status === 401 ? "ended" : "live";
    if (grant.state !== "ended") {
      expectStatus(await gateway.call(grant.tokens), 200);
      Object.assign(grant, { tokens: issued(await gateway.refresh(grant.tokens)), state: "live" });
      if (!replaysCode) return;
      expectOAuthError(await gateway.redeem(grant.code), 400, "invalid_grant");
      grant.state = "ended";
    }
    if (grant.tokens) {
      expectStatus(await gateway.call(grant.tokens), 401);
      expectOAuthError(await gateway.refresh(grant.tokens), 400, "invalid_grant");
    }
    expectOAuthError(await gateway.redeem(grant.code), 400, "invalid_grant");
  }
}

/** Does all acts side by side, and kills the gateway at some point within a turn of one of them. */
async function loadAndKill(model, round, random) {
  const target = ACTS[round % ACTS.length];
  const [turn, fraction] = [1 + random.below(target === "signIn" ? 1 : 6), random.below(120) / 100];
  let [killing, isOver] = [undefined, false];
  const kill = async (delay) => {
    await setTimeout(delay);
    isOver = true;
    await model.gateway.kill();
  };
  async function repeat(act) {
    for (let count = 0, lastTook = 0; !isOver; await setTimeout(2)) {
      if (!model.allows(act)) continue;
      if (act === target && count++ === turn) killing = kill(lastTook * fraction);
      const began = performance.now();
      try {
        await model[act](round);
      } catch (error) {
        if (isOver && ["ECONNRESET", "ECONNREFUSED", "EPIPE"].includes(error.code)) return;
        isOver = true;
        throw error;
      }
      model.acknowledged[act]++;
      lastTook = performance.now() - began;
    }
  }
  await Promise.all(ACTS.map(repeat));
  await killing;
}

for (const [name, createStore] of Object.entries(STORES)) {
  test(`${name} keeps what was acknowledged through ${KILLS} kills (seed ${SEED})`, async (t) => {
    const [backend, random, replays] = [await startBackend(t), seeded(`kill ${name}`), seeded(`replay ${name}`)];
    const tools = new Set(Array.from({ length: KILLS }, (_, round) => quotaTool(round)));
    const limits = [...tools].map((tool) => `[[limits]]\ntools = ["${tool}"]\nquota = "${QUOTA}/month"`);
    const unhindered = '[[limits]]\ntools = ["echo"]\nrate = "1000000/min"';
    const gateway = await launch(t, [(await createStore(t)).keys, backend.as(), unhindered, ...limits].join("\n"));
    const browser = await gateway.signedIn();
    const model = new Model(gateway, browser, await browser.tokens());

    for (let round = 0; round < KILLS; round++) {
      await loadAndKill(model, round, random);
      await gateway.start();
      const [touched, browsers] = [[...model.touched], model.browsers.splice(0)];
      model.touched.clear();
      await inLanes(touched.length, 4, (index) => model.check(touched[index], replays.chance(50)));
      for (const signedIn of browsers) expectStatus(await signedIn.open("/account"), 200);

      if (quotaTool(round + 1) === quotaTool(round) && round + 1 < KILLS) continue;
      while (backend.callsOf(quotaTool(round)) <= QUOTA && (await model.spend(round)));
      const spent = backend.callsOf(quotaTool(round));
      assert.ok(spent <= QUOTA, `${spent} calls on a quota of ${QUOTA}`);
      assert.ok(spent >= QUOTA - KILLS_PER_QUOTA * WASTE_PER_KILL, `only ${spent} calls on a quota of ${QUOTA}`);
    }

    await gateway.kill();
    await gateway.start();
    await inLanes(model.grants.length, 4, (index) => model.check(model.grants[index], true));
    for (let round = 0; round < KILLS; round += KILLS_PER_QUOTA) assert.equal(await model.spend(round), false);
    for (const act of ACTS) assert.ok(model.acknowledged[act] >= KILLS / ACTS.length - 1, `too little of ${act}`);
    t.diagnostic(`acknowledged: ${JSON.stringify(model.acknowledged)}`);
  });
}
