// A random walk through the life of grants, in which every answer is compared with a model's.
// The gateway's clock stands still between steps, so each lifetime is tried to the second.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { test } from "node:test";
import { eventually } from "../support/eventually.js";
import { ALICE } from "../support/gateway.js";
import { startBackend } from "./backend.js";
import { fakeClock } from "./faketime.js";
import { authorization, CALLBACK, codeIn, expectOAuthError, expectStatus, issued, launch, STORES } from "./gateway.js";
import { LIFETIMES, Model } from "./grant-model.js";
import { inLanes, IS_LONG, SEED, seeded } from "./plan.js";

const STEPS = IS_LONG ? 1000 : 200;
const EPOCH = Date.UTC(2030, 0, 1) / 1000;
const SIGNIN_LIFETIME = 12 * 3600;
const USERS = [ALICE.username, "bob"];
const CLIENTS = ["app", "other"];
const AUDITOR = { client_id: "auditor", client_secret: "the-secret-of-the-auditor" };
const CONFIG = `
clients.other.redirect_uris = ["${CALLBACK}"]
clients.auditor.secret = "${AUDITOR.client_secret}"
limits = [{ rate = "1000000/min" }]
${Object.entries(LIFETIMES).map(([key, seconds]) => `tokens.${key} = "${seconds}s"`).join("\n")}`;
const verifier = (index) => `the-verifier-of-grant-${index}`.padEnd(43, "-");

/** How often each step is taken. */
const WEIGHTS = { consent: 8, redeem: 12, refresh: 32, revoke: 4, wait: 12, revokeByCommand: 2, disableOrEnable: 2, restart: 1 };
/** The walk goes on until it has met these, so that no seed passes by avoiding them. */
const REQUIRED = [
  ...["issued", "replayed", "expired", "wrong verifier"].map((outcome) => `redeem: ${outcome}`),
  ...["issued", "issued within the grace", "reused", "revoked", "expired", "another client's"].map((outcome) => `refresh: ${outcome}`),
  ...["revoke: ended", "revoke: another client's", "revokeByCommand: ended", "disableOrEnable: enabled", "restart: done"],
];

/** Each step acts on the gateway and on the model, and returns its outcome, or nothing if it cannot be taken. */
class Walk {
  model = new Model();
  /** The model's tokens, each with the `text` that the gateway gave. */
  tokens = [];
  #codes = new Map();
  #browsers = new Map();
  /** What the present step is about, for the report. */
  subject = "";

  constructor(gateway, setClock, random) {
    Object.assign(this, { gateway, setClock, random });
  }

  /** Mostly one that is still of use, since the others soon outnumber them. */
  #pick(items, isOfUse) {
    const useful = items.filter(isOfUse);
    if (this.random.chance(20)) return items.length ? this.random.pick(items) : undefined;
    return useful.length ? this.random.pick(useful) : undefined;
  }

  /** Who presents something of a grant's: mostly its own client. */
  #presenter(grant, what) {
    const client = this.random.chance(15) ? CLIENTS.find((other) => other !== grant.client) : grant.client;
    this.subject = `${what} of grant ${this.model.grants.indexOf(grant)}, by ${client}`;
    return client;
  }

  #moveTo(time) {
    return this.setClock((this.model.now = time));
  }

  #expectTokens(answer, outcome, grant) {
    if (!outcome.startsWith("issued")) return expectOAuthError(answer, 400, "invalid_grant");
    const [body, [access, refresh]] = [issued(answer), this.model.issue(grant)];
    assert.equal(body.expires_in, access.expiresAt - this.model.now);
    this.tokens.push({ ...access, text: body.access_token }, { ...refresh, text: body.refresh_token });
  }

  async #signIn(username) {
    const browser = this.gateway.browser();
    const answer = await browser.submit(await browser.open("/signin"), "/signin", { ...ALICE, username });
    assert.equal(answer.status === 303, !this.model.disabled.has(username), `signing in got ${answer.status}`);
    if (answer.status === 303) this.#browsers.set(username, { browser, until: this.model.now + SIGNIN_LIFETIME });
  }

  async consent() {
    const [user, client_id] = [this.random.pick(USERS), this.random.pick(CLIENTS)];
    if (this.model.disabled.has(user)) return;
    this.subject = `grant ${this.model.grants.length}, of ${user} to ${client_id}`;
    // `grant list` sorts by age, so no two are made at once.
    await this.#moveTo(this.model.now + 1);
    if (!(this.model.now < this.#browsers.get(user)?.until)) await this.#signIn(user);
    const { browser } = this.#browsers.get(user);
    const code_challenge = createHash("sha256").update(verifier(this.model.grants.length)).digest("base64url");
    const code = codeIn(await browser.allow(await browser.open(authorization(this.gateway, { client_id, code_challenge }))));
    this.#codes.set(this.model.consent(user, client_id), code);
    return "granted";
  }

  async redeem() {
    const mayReplay = this.random.chance(15);
    const grant = this.#pick(this.model.grants, (grant) => this.model.isLive(grant) && (mayReplay || grant.refreshedAt === undefined));
    if (!grant) return;
    const [client_id, hasVerifier] = [this.#presenter(grant, "the code"), this.random.chance(85)];
    const proof = { code: this.#codes.get(grant), code_verifier: verifier(this.model.grants.indexOf(grant) + (hasVerifier ? 0 : 1)) };
    const outcome = this.model.redeem(grant, client_id, hasVerifier);
    this.#expectTokens(await this.gateway.post("/token", { grant_type: "authorization_code", client_id, ...proof }), outcome, grant);
    return outcome;
  }

  async refresh() {
    const mayBeStale = this.random.chance(35);
    const isOfUse = (token) => (mayBeStale ? this.model.isLive(token.grant) : this.model.isActive(token));
    const token = this.#pick(this.tokens.filter(({ kind }) => kind === "refresh"), isOfUse);
    if (!token) return;
    const client_id = this.#presenter(token.grant, `generation ${token.generation}`);
    const outcome = this.model.refresh(token, client_id);
    const answer = await this.gateway.post("/token", { grant_type: "refresh_token", client_id, refresh_token: token.text });
    this.#expectTokens(answer, outcome, token.grant);
    return outcome;
  }

  async revoke() {
    const token = this.#pick(this.tokens, ({ grant }) => this.model.isLive(grant));
    if (!token) return;
    const client_id = this.#presenter(token.grant, `token ${this.tokens.indexOf(token)}`);
    // RFC 7009 §2.2: the answer is the same whatever happened.
    expectStatus(await this.gateway.post("/revoke", { client_id, token: token.text }), 200);
    return this.model.revoke(token, client_id);
  }

  /** Goes to a deadline, or to the last second before it. */
  async wait() {
    const deadlines = this.model.deadlines(this.tokens);
    if (!deadlines.length) return;
    const deadline = this.random.pick(this.random.chance(80) ? deadlines.slice(0, 2) : deadlines);
    await this.#moveTo(deadline - this.random.below(2));
    return "done";
  }

  async revokeByCommand() {
    const [listed, live] = [await this.gateway.list("grant"), this.model.live()];
    assert.deepEqual(listed.map((grant) => [grant.user, grant.client_id]), live.map((grant) => [grant.user, grant.client]));
    if (!live.length) return;
    const index = this.random.below(live.length);
    const { user, client } = live[index];
    const [filter, fits] = this.random.pick([
      [[listed[index].id], (grant) => grant === live[index]],
      [["--user", user], (grant) => grant.user === user],
      [["--client", client], (grant) => grant.client === client],
      [["--user", user, "--client", client], (grant) => grant.user === user && grant.client === client],
    ]);
    this.subject = filter.join(" ");
    assert.match(await this.gateway.command(["grant", "revoke", ...filter]), new RegExp(`Revoked ${this.model.revokeWhere(fits)} grant`));
    return "ended";
  }

  async disableOrEnable() {
    const [disabled] = this.model.disabled;
    const user = (this.subject = disabled ?? this.random.pick(USERS));
    await this.gateway.command(["user", disabled ? "enable" : "disable", user]);
    if (this.model.disabled.delete(user)) {
      const earlier = await this.#browsers.get(user)?.browser.consentPage();
      assert.ok(!earlier?.text.includes('action="/authorize"'), "a sign-in has outlasted `user disable`");
      this.#browsers.delete(user);
      return "enabled";
    }
    this.model.disabled.add(user);
    this.model.revokeWhere((grant) => grant.user === user);
    await this.#signIn(user);
    return "disabled";
  }

  async restart() {
    await this.gateway.kill();
    await this.gateway.start();
    return "done";
  }

  /** Introspects each token, and calls with each access token. Neither changes anything. */
  compare(tokens) {
    return inLanes(tokens.length, 4, async (index) => {
      const token = tokens[index];
      const [{ grant, kind, text }, active] = [token, this.model.isActive(token)];
      const { json } = expectStatus(await this.gateway.post("/introspect", { ...AUDITOR, token: text }), 200);
      const actual = json.active ? { active: true, username: json.username, client_id: json.client_id, exp: json.exp - EPOCH } : json;
      const expected = active ? { active, username: grant.user, client_id: grant.client, exp: this.model.expiryOf(token) } : { active };
      if (kind === "access") [actual.call, expected.call] = [(await this.gateway.call({ access_token: text })).status, active ? 200 : 401];
      const which = `${kind} token ${this.tokens.indexOf(token)} of grant ${this.model.grants.indexOf(grant)}`;
      assert.deepEqual({ which, ...actual }, { which, ...expected });
    });
  }

  /** Takes a step, and compares every token that worked before it or should now. Where the dead could return, all. */
  async take(step) {
    const before = new Set(this.tokens.filter((token) => this.model.isActive(token)));
    const outcome = await this[step]();
    if (!outcome) return;
    const isTotal = step === "restart" || outcome === "enabled";
    const tokens = this.tokens.filter((token) => isTotal || before.has(token) || this.model.isActive(token));
    // The gateway polls for what another process has changed. Its own changes hold at once.
    const isByCommand = step === "revokeByCommand" || outcome === "disabled";
    await (isByCommand ? eventually(() => this.compare(tokens)) : this.compare(tokens));
    return outcome;
  }
}

async function startWalk(t, store) {
  const [clock, backend, { keys }] = [await fakeClock(t), await startBackend(t), await STORES[store](t)];
  const setClock = (seconds) => clock.set(new Date((EPOCH + seconds) * 1000).toISOString().slice(0, 19).replace("T", " "));
  await setClock(0);
  const gateway = await launch(t, [keys, backend.as(), CONFIG].join("\n"), { env: clock.env });
  await gateway.command(["user", "add", "bob", "--password-stdin"], `${ALICE.password}\n`);
  return new Walk(gateway, setClock, seeded(`grants on ${store}`));
}

for (const store of IS_LONG ? Object.keys(STORES) : ["SQLite"]) {
  test(`on ${store}, grants live and end as the model says (seed ${SEED})`, async (t) => {
    const [walk, history, unmet] = [await startWalk(t, store), [], new Set(REQUIRED)];
    const steps = Object.entries(WEIGHTS).flatMap(([step, weight]) => Array(weight).fill(step));
    while (history.length < STEPS || unmet.size) {
      assert.ok(history.length < STEPS + 2000, `FAULTS_SEED=${SEED} never met: ${[...unmet].join(", ")}`);
      const step = walk.random.pick(steps);
      const line = (outcome) => `${history.length} at ${walk.model.now} s: ${step} ${walk.subject}: ${outcome}`;
      walk.subject = "";
      const outcome = await walk.take(step).catch((cause) => {
        throw new Error([`FAULTS_SEED=${SEED}`, ...history.slice(-40), line("differs")].join("\n"), { cause });
      });
      if (outcome) history.push(line(outcome));
      unmet.delete(`${step}: ${outcome}`);
    }
    await walk.compare(walk.tokens);
    t.diagnostic(`${history.length} steps, ${walk.model.grants.length} grants, ${walk.tokens.length} tokens`);
  });
}
