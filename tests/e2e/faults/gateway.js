// A gateway that can be killed and started again, and OAuth by hand, so that a test sees each answer or its absence.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readdir, readFile, writeFile } from "node:fs/promises";
import { Agent, request } from "node:http";
import { join, resolve } from "node:path";
import { text } from "node:stream/consumers";
import { ALICE } from "../support/gateway.js";
import { freePort } from "../support/loopback.js";
import { onDatabase, startPostgres } from "../support/postgres.js";
import { run, start } from "../support/process.js";
import { scratchDirectory } from "../support/scratch.js";
import { within } from "./plan.js";

const MCPGATE = resolve(process.env.MCPGATE ?? join(import.meta.dirname, "../../../target/debug/mcpgate"));
/** An answer that takes longer is a hang. The gateway's own waits are 5 to 10 s. */
const PATIENCE_S = 25;
const REVISION = "2026-07-28";
const VERIFIER = "a-verifier-of-at-least-forty-three-characters";
/** Never visited: the tests read the code from the redirect. */
export const CALLBACK = "https://app.example/callback";
export const JSON_BODY = { "content-type": "application/json", accept: "application/json, text/event-stream" };

/** For each store, a way to make an empty one: the keys that select it and, for PostgreSQL, the database. */
export const STORES = {
  SQLite: async () => ({ keys: "" }),
  async PostgreSQL(t) {
    const database = await (await startPostgres(t)).createDatabase();
    return { keys: onDatabase(database.url), database };
  },
};

/** Starts a gateway with the user alice and the client app. `wrapper` is a command that becomes the gateway. */
export async function launch(t, config, { cwd = scratchDirectory(), env, wrapper = [], addsUser = true } = {}) {
  const port = await freePort();
  const common = `listen = "127.0.0.1:${port}"\nworkers = 2\nclients.app.redirect_uris = ["${CALLBACK}"]`;
  await writeFile(join(cwd, "mcpgate.toml"), `${common}\n${config}`);
  const gateway = new Gateway(t, port, [...wrapper, MCPGATE], { cwd, env: { ...process.env, MCPGATE_CONFIG: undefined, ...env } });
  if (addsUser) await gateway.command(["user", "add", ALICE.username, "--password-stdin"], `${ALICE.password}\n`);
  await gateway.start();
  return gateway;
}

export function expectStatus(answer, status) {
  assert.equal(answer.status, status, `${answer.status} instead of ${status}: ${answer.headers.location ?? answer.text.replace(/^.*<main>/s, "").slice(0, 500)}`);
  return answer;
}

export function expectOAuthError(answer, status, error) {
  assert.equal(expectStatus(answer, status).json.error, error);
}

/** The tokens in a successful answer of `/token`. */
export const issued = (answer) => expectStatus(answer, 200).json;
export const codeIn = (answer) => new URL(expectStatus(answer, 303).headers.location).searchParams.get("code");

/** The headers and body of a tool call. */
export function toolCall({ access_token }, name, args = {}) {
  const _meta = { "io.modelcontextprotocol/protocolVersion": REVISION, "io.modelcontextprotocol/clientCapabilities": {} };
  const mirrors = { "mcp-protocol-version": REVISION, "mcp-method": "tools/call", "mcp-name": name };
  return {
    headers: { ...JSON_BODY, ...mirrors, authorization: `Bearer ${access_token}` },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method: "tools/call", params: { name, arguments: args, _meta } }),
  };
}

/** The path of a valid authorization request, with `changes`. */
export function authorization({ origin }, changes = {}, server = "tracker") {
  const query = new URLSearchParams({
    response_type: "code",
    client_id: "app",
    redirect_uri: CALLBACK,
    code_challenge: createHash("sha256").update(VERIFIER).digest("base64url"),
    code_challenge_method: "S256",
    resource: `${origin}/${server}/mcp`,
    ...changes,
  });
  return `/authorize?${query}`;
}

class Gateway {
  #t;
  #program;
  #options;
  #agent;

  constructor(t, port, program, options) {
    [this.#t, this.#program, this.#options] = [t, program, options];
    Object.assign(this, { port, origin: `http://127.0.0.1:${port}`, cwd: options.cwd });
  }

  async start() {
    const [program, ...args] = this.#program;
    this.#agent = new Agent({ keepAlive: true });
    this.process = start(this.#t, program, [...args, "serve"], { ...this.#options, killSignal: "SIGKILL" });
    await within(60, "the gateway starts", this.process.printed(/\/mcp\n/));
  }

  kill() {
    return this.process.stop("SIGKILL");
  }

  command(command, input) {
    const [program, ...args] = this.#program;
    return run(this.#t, program, [...args, ...command], { ...this.#options, input });
  }

  /** What a listing prints with `--json`. */
  async list(what) {
    return JSON.parse(await this.command([what, "list", "--json"]));
  }

  async trail(...filters) {
    const lines = await this.command(["audit", "--json", "--limit", "0", ...filters]);
    return lines.split("\n").filter(Boolean).map((line) => JSON.parse(line));
  }

  /** What the process holds, with memory in MiB. Connections that this object keeps idle are closed first. */
  async usage() {
    for (const socket of Object.values(this.#agent.freeSockets).flat()) socket.destroy();
    const proc = `/proc/${this.process.child.pid}`;
    const [status, tasks] = [await readFile(`${proc}/status`, "utf8"), await readdir(`${proc}/task`)];
    // A thread may end between the listing and the reading.
    const children = await Promise.all(tasks.map((task) => readFile(`${proc}/task/${task}/children`, "utf8").catch(() => "")));
    return {
      descriptors: (await readdir(`${proc}/fd`)).length,
      threads: tasks.length,
      children: children.join(" ").split(" ").filter(Boolean).length,
      memory: Math.round(status.match(/RssAnon:\s+(\d+)/)[1] / 1024),
    };
  }

  /** Fails unless the process holds about what it did `before`. Pools and allocators keep a little. */
  async assertUsageNear(before, memory = 48) {
    const [now, slack] = [await this.usage(), { descriptors: 10, threads: 6, children: 0, memory }];
    for (const name of Object.keys(slack)) {
      assert.ok(now[name] <= before[name] + slack[name], `${name} went from ${before[name]} to ${now[name]}`);
    }
  }

  /** Sends a request, and leaves its answer to the caller. */
  open(path, { body, headers, method = body === undefined ? "GET" : "POST" } = {}) {
    const type = body instanceof URLSearchParams && { "content-type": "application/x-www-form-urlencoded" };
    const outgoing = request(new URL(path, this.origin), { method, headers: { ...type, ...headers }, agent: this.#agent });
    return outgoing.on("error", () => {}).end(type ? String(body) : body);
  }

  /** Rejects with a `code` if the connection fails, and without one if the answer is late. */
  send(path, options) {
    const exchange = async () => {
      const [response] = await once(this.open(path, options), "response");
      const answer = { status: response.statusCode, headers: response.headers, text: await text(response) };
      return { ...answer, json: /json/.test(answer.headers["content-type"]) ? JSON.parse(answer.text) : undefined };
    };
    return within(PATIENCE_S, `an answer from ${path.slice(0, 40)}`, exchange());
  }

  post(path, fields) {
    return this.send(path, { body: new URLSearchParams({ client_id: "app", ...fields }) });
  }

  register(metadata, headers) {
    const body = JSON.stringify({ redirect_uris: [CALLBACK], token_endpoint_auth_method: "none", ...metadata });
    return this.send("/register", { headers: { ...JSON_BODY, ...headers }, body });
  }

  redeem(code) {
    return this.post("/token", { grant_type: "authorization_code", code, code_verifier: VERIFIER });
  }

  refresh({ refresh_token }) {
    return this.post("/token", { grant_type: "refresh_token", refresh_token });
  }

  revoke({ refresh_token }) {
    return this.post("/revoke", { token: refresh_token });
  }

  call(tokens, name = "echo", { server = "tracker", args } = {}) {
    return this.send(`/${server}/mcp`, toolCall(tokens, name, args));
  }

  browser() {
    return new Browser(this);
  }

  async signedIn() {
    const browser = this.browser();
    expectStatus(await browser.signIn(), 303);
    return browser;
  }
}

class Browser {
  #gateway;
  #cookies = new Map();

  constructor(gateway) {
    this.#gateway = gateway;
  }

  /** Follows no redirect. */
  async open(path, { body, headers } = {}) {
    const cookie = [...this.#cookies.values()].join("; ");
    const answer = await this.#gateway.send(path, { body, headers: { cookie, ...headers } });
    for (const header of answer.headers["set-cookie"] ?? []) this.#cookies.set(header.split("=")[0], header.split(";")[0]);
    return answer;
  }

  submit(page, action, fields = {}, headers = {}) {
    const [form] = expectStatus(page, 200).text.match(new RegExp(`<form[^>]* action="${action}".*?</form>`, "s"));
    const hidden = [...form.matchAll(/type="hidden" name="(\w+)" value="([^"]*)"/g)].map((match) => match.slice(1));
    const body = new URLSearchParams([...hidden, ...Object.entries(fields)]);
    return this.open(action, { body, headers: { origin: this.#gateway.origin, ...headers } });
  }

  async signIn() {
    return this.submit(await this.open("/signin"), "/signin", ALICE);
  }

  consentPage(server) {
    return this.open(authorization(this.#gateway, {}, server));
  }

  allow(page) {
    return this.submit(page, "/authorize", { decision: "allow" });
  }

  async code(server) {
    return codeIn(await this.allow(await this.consentPage(server)));
  }

  async tokens(server) {
    return issued(await this.#gateway.redeem(await this.code(server)));
  }
}
