// The sizes, depths and counts of docs/limits.md: each is tried at the limit, and one past it.
// tests/it has JSON nesting, `max_request`, `max_response` and `cimd.max_size`; floods.test.js has the throttles.

import assert from "node:assert/strict";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { ALICE, configure } from "../support/gateway.js";
import { startBackend } from "./backend.js";
import { authorization, CALLBACK, codeIn, expectOAuthError, expectStatus, issued, JSON_BODY, launch, toolCall } from "./gateway.js";
import { inLanes } from "./plan.js";

const [KIB, MIB] = [1 << 10, 1 << 20];
const SCIM_TOKEN = "a-token-of-at-least-thirty-two-characters";
const x = (length) => "x".repeat(length);
const list = (count, make) => Array.from({ length: count }, (_, index) => make(index));
/** `object`, filled up to `count` keys. */
const withKeys = (count, object) => ({ ...object, ...Object.fromEntries(list(count - Object.keys(object).length, (n) => [`k${n}`, 0])) });
const uri = (length, start = `${CALLBACK}/`) => start.padEnd(length, "x");

/** A subtest for each row of [what, limit, attempt, how it is refused]. `attempt` takes the size to try. */
async function tryEach(t, rows, { passes, isRefused }) {
  for (const [what, limit, attempt, ...refusal] of rows) {
    await t.test(`${what}: ${limit}`, async () => {
      await passes(await attempt(limit));
      await isRefused(await attempt(limit + 1), ...refusal);
    });
  }
}

const OVER_HTTP = {
  passes: ({ status, text }) => assert.ok(status < 400, `${status} at the limit: ${text.slice(0, 500)}`),
  isRefused: (answer, status, words) => assert.match(expectStatus(answer, status).text, words),
};

test("a message at a limit reaches the server, and one past it does not", async (t) => {
  const backend = await startBackend(t);
  const rules = `rules = [{ tools = ["counted"], require = "size(args.items) > 0" }]`;
  const methods = `extra_methods = ["${x(256)}"]`;
  const gateway = await launch(t, [backend.as("tracker", methods), rules].join("\n"));
  const tokens = await (await gateway.signedIn()).tokens();
  const { headers, body } = toolCall(tokens, "echo");
  const call = JSON.parse(body);
  const { _meta } = call.params;

  async function send(message) {
    const name = message.params.name ?? message.params.uri;
    const mirrored = { ...headers, "mcp-method": message.method, "mcp-name": name };
    if (!name) delete mirrored["mcp-name"];
    const sent = JSON.stringify(message);
    const answer = await gateway.send("/tracker/mcp", { headers: mirrored, body: sent });
    return { ...answer, isForwarded: backend.bodies.splice(0).some((body) => body.equals(Buffer.from(sent))) };
  }
  const request = (method, params) => send({ ...call, method, params: { _meta, ...params } });
  const listen = (n) => request("subscriptions/listen", { notifications: { resourceSubscriptions: list(n, (n) => `file:///${n}`) } });
  // The list is itself a value.
  const counted = (n) => request("tools/call", { name: "counted", arguments: { items: Array(n - 1).fill(0) } });

  const rows = [
    ["keys in the envelope", 128, (n) => send(withKeys(n, call)), 400, -32600, /at most 128 keys/],
    ["keys in params", 128, (n) => send({ ...call, params: withKeys(n, call.params) }), 400, -32600, /at most 128 keys/],
    ["keys in _meta", 128, (n) => request("tools/call", { name: "echo", _meta: withKeys(n, _meta) }), 400, -32600, /at most 128 keys/],
    ["bytes of a method", 256, (n) => request(x(n)), 400, -32600, /1 to 256 bytes/],
    ["bytes of an id, with its quotes", KIB, (n) => send({ ...call, id: x(n - 2) }), 400, -32600, /at most 1 KiB/],
    ["bytes of a tool's name", 8 * KIB, (n) => request("tools/call", { name: x(n) }), 400, -32602, /at most 8 KiB/],
    ["bytes of a prompt's name", 8 * KIB, (n) => request("prompts/get", { name: x(n) }), 400, -32602, /at most 8 KiB/],
    ["bytes of a URI", 8 * KIB, (n) => request("resources/read", { uri: uri(n, "file:///") }), 400, -32602, /at most 8 KiB/],
    ["subscriptions in a request", 1024, listen, 400, -32602, /at most 1024 subscriptions/],
    ["values that a condition reads", 100_000, counted, 400, -32602, /at most 100000 values/],
  ];
  await tryEach(t, rows, {
    passes: (answer) => assert.ok(expectStatus(answer, 200).isForwarded, answer.text.slice(0, 500)),
    isRefused(answer, status, code, words) {
      OVER_HTTP.isRefused(answer, status, words);
      assert.deepEqual([answer.json.error.code, answer.isForwarded], [code, false]);
    },
  });
});

test("a client's capabilities across a bridge", async (t) => {
  const gateway = await launch(t, `servers.tracker.command = ${JSON.stringify([process.execPath, join(import.meta.dirname, "program.js")])}`);
  const { access_token } = await (await gateway.signedIn()).tokens();
  function initialize(n) {
    const capabilities = { experimental: { a: x(n - '{"experimental":{"a":""}}'.length) } };
    const params = { protocolVersion: "2025-11-25", capabilities, clientInfo: { name: "app", version: "1" } };
    const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params });
    return gateway.send("/tracker/mcp", { headers: { ...JSON_BODY, authorization: `Bearer ${access_token}` }, body });
  }
  const passes = (answer) => assert.ok(expectStatus(answer, 200).headers["mcp-session-id"], answer.text);
  await tryEach(t, [["bytes", 4 * KIB, initialize, 400, /at most 4096 bytes/]], { ...OVER_HTTP, passes });
});

test("OAuth requests and forms", async (t) => {
  const backend = await startBackend(t);
  const keyed = backend.as("keyed", 'auth = { type = "user_secret" }');
  const gateway = await launch(t, [backend.as(), keyed, 'tokens.refresh_grace = "1h"'].join("\n"));
  const browser = await gateway.signedIn();
  const account = await browser.open("/account");
  const personalToken = (name) => browser.submit(account, "/account/tokens", { name, server: "tracker", lifetime: "86400" });
  const form = (path, fields) => (n) => {
    const padding = x(n - String(new URLSearchParams({ client_id: "app", ...fields, padding: "" })).length);
    return gateway.post(path, { ...fields, padding });
  };
  const registration = (n) => gateway.send("/register", { headers: JSON_BODY, body: `{"redirect_uris":["${CALLBACK}"]}`.padEnd(n) });
  const longAuthorization = (n) => uri("/authorize?".length + n, authorization(gateway, { state: "" }));
  const consentPage = (n) => browser.open(longAuthorization(n));
  // Node adds `Host`.
  const withHeaders = (n) => gateway.send("/signin", { headers: withKeys(n - 1, { connection: "close" }) });
  const keyPage = await browser.open("/account/connections/keyed");
  const apiKey = (n) => browser.submit(keyPage, "/account/connections/keyed", { secret: x(n) });
  const refresh = { grant_type: "refresh_token", refresh_token: (await browser.tokens()).refresh_token };

  const rows = [
    ["headers of a request", 96, withHeaders, 431, /^$/],
    ["bytes of a request to /token", 64 * KIB, form("/token", refresh), 413, /larger than 64/],
    ["bytes of a request to /revoke", 64 * KIB, form("/revoke", { token: "unknown" }), 413, /larger than 64/],
    ["bytes of a request to /register", 64 * KIB, registration, 413, /larger than 64/],
    ["bytes of an authorization request", 8 * KIB, consentPage, 400, /at most 8 KiB/],
    ["redirect URIs", 64, (n) => gateway.register({ redirect_uris: list(n, (n) => `${CALLBACK}/${n}`) }), 400, /at most 64 redirect URIs/],
    ["bytes of a redirect URI", 2048, (n) => gateway.register({ redirect_uris: [uri(n)] }), 400, /at most 2048/],
    ["characters of a personal token's name", 64, (n) => personalToken("é".repeat(n)), 400, /1 to 64 characters/],
    ["bytes of a person's API key", 8 * KIB, apiKey, 400, /1 to 8192/],
  ];
  await tryEach(t, rows, OVER_HTTP);

  await t.test("the longest authorization request gets through sign-in and consent, with its state whole", async () => {
    const [path, stranger] = [longAuthorization(8 * KIB), gateway.browser()];
    const follow = (answer) => stranger.open(expectStatus(answer, 303).headers.location);
    const signedIn = await stranger.submit(await follow(await stranger.open(path)), "/signin", ALICE);
    const answer = await stranger.allow(await follow(signedIn));
    issued(await gateway.redeem(codeIn(answer)));
    assert.equal(new URL(answer.headers.location).searchParams.get("state"), new URLSearchParams(path).get("state"));
  });

  await t.test("a client's name is cut to 100 bytes, between characters", async () => {
    const kept = async (client_name) => expectStatus(await gateway.register({ client_name }), 201).json.client_name;
    assert.deepEqual([await kept(x(100)), await kept(x(101)), await kept(`${x(99)}é`)], [x(100), x(100), x(99)]);
  });

  // The stored form has fields of its own, so the edge is not at a round number of what is sent.
  await t.test("a registration takes 15 KiB of redirect URIs, and not 16", async () => {
    const register = (count) => gateway.register({ redirect_uris: list(count, (n) => uri(KIB, `${CALLBACK}/${n}/`)) });
    expectStatus(await register(15), 201);
    OVER_HTTP.isRefused(await register(16), 400, /at most 16 KiB/);
  });

  await t.test("the last 32 replaced refresh tokens work within the grace, and the one before ends the grant", async () => {
    const chain = [await browser.tokens()];
    for (let count = 0; count < 33; count++) chain.push(issued(await gateway.refresh(chain.at(-1))));
    const latest = issued(await gateway.refresh(chain[1]));
    expectStatus(await gateway.call(latest), 200);
    expectOAuthError(await gateway.refresh(chain[0]), 400, "invalid_grant");
    expectStatus(await gateway.call(latest), 401);
  });

  await t.test("a user holds 1,000 grants, and another once one has ended", async () => {
    const [tokens, page] = [await browser.tokens(), await browser.consentPage()];
    await inLanes(1000 - (await gateway.list("grant")).length, 2, async () => assert.ok(codeIn(await browser.allow(page))));
    for (const answer of [await browser.allow(page), await personalToken("one more")]) {
      OVER_HTTP.isRefused(answer, 403, /1000 grants/);
    }
    expectStatus(await gateway.revoke(tokens), 200);
    expectStatus(await gateway.call(await browser.tokens()), 200);
  });
});

test("SCIM", async (t) => {
  const backend = await startBackend(t);
  const issuer = "http://127.0.0.1:1";
  const provider = `providers.acme = { type = "oidc", issuer = "${issuer}", client_id = "c", allow = ["*"], scim_token = "${SCIM_TOKEN}" }`;
  const gateway = await launch(t, [backend.as(), provider].join("\n"), { addsUser: false });
  const headers = { authorization: `Bearer ${SCIM_TOKEN}`, "content-type": "application/scim+json" };
  const scim = (method, path, body, size = 0) =>
    gateway.send(`/scim/acme/v2/${path}`, { method, headers, body: body && JSON.stringify(body).padEnd(size) });
  const { id } = expectStatus(await scim("POST", "Users", { userName: "erin" }), 201).json;
  const replace = (user, size) => scim("PUT", `Users/${id}`, { userName: "erin", ...user }, size);
  const patch = (n) => scim("PATCH", `Users/${id}`, { Operations: list(n, (n) => ({ op: "replace", path: "title", value: `${n}` })) });
  const filter = (n) => scim("GET", `Users?filter=${encodeURIComponent(`userName eq "${x(n - 'userName eq ""'.length)}"`)}`);
  /** The head alone, since the refusal does not wait for the body. */
  const announce = (n) => gateway.send("/scim/acme/v2/Users", { headers: { ...headers, "content-length": n, connection: "close" }, body: "" });

  const rows = [
    ["bytes of a request", 16 * MIB, (n) => (n > 16 * MIB ? announce(n) : replace({}, n)), 413, /larger than 16/],
    ["bytes of attributes", 64 * KIB, (n) => replace({ title: x(n - '{"userName":"erin","title":""}'.length) }), 400, /at most 64 KiB/],
    ["bytes of a userName", 512, (n) => replace({ userName: x(n) }), 400, /at most 512 bytes/],
    ["bytes of an externalId", 512, (n) => replace({ externalId: x(n) }), 400, /at most 512 bytes/],
    ["bytes of a group's displayName", 512, (n) => scim("POST", "Groups", { displayName: x(n) }), 400, /at most 512 bytes/],
    ["changes in a PATCH", 1000, patch, 400, /at most 1000 changes/],
    ["bytes of a filter", 2 * KIB, filter, 400, /invalidFilter/],
  ];
  await tryEach(t, rows, OVER_HTTP);

  await t.test("a page has 1,000 results however many are asked for, and the next has the rest", async () => {
    await inLanes(1000, 2, async (n) => expectStatus(await scim("POST", "Users", { userName: `user${n}` }), 201));
    const page = async (query) => (await scim("GET", `Users?${query}`)).json;
    const [first, second] = [await page("count=1001"), await page("startIndex=1001")];
    assert.deepEqual([first.totalResults, first.Resources.length, second.Resources.length], [1001, 1000, 1]);
  });
});

const SERVER = 'servers.a.url = "http://127.0.0.1:1/mcp"';
const BY_COMMAND = {
  passes: ({ code, stderr }) => assert.equal(code, 0, stderr.slice(0, 500)),
  isRefused({ code, stderr }, words) {
    assert.equal(code, 1, stderr.slice(0, 500));
    assert.match(stderr, words);
  },
};

test("the config", async (t) => {
  const { cwd, command } = await configure(t, SERVER, { users: [] });
  async function checkFile(text) {
    await writeFile(join(cwd, "mcpgate.toml"), text);
    return command("check");
  }
  const check = (make) => (n) => checkFile(`${SERVER}\n${make(n)}`);
  const servers = (names) => names.map((name) => `servers.${name}.url = "http://127.0.0.1:1/mcp"`).join("\n");
  const bundle = (members) => `${servers(members)}\nservers.all.bundle = ${JSON.stringify(members)}`;
  const urls = (n) => `servers.b.url = ${JSON.stringify(list(n, (n) => `http://127.0.0.1:1/${n}`))}`;

  const rows = [
    ["bytes of the file", 8 * MIB, (n) => checkFile(`${SERVER}\n#`.padEnd(n, "x")), /at most 8 MiB/],
    ["a server's name", 64, check((n) => servers([x(n)])), /1 to 64/],
    ["a rule's name", 64, check((n) => `rules = [{ name = "${x(n)}", allow = [] }]`), /1 to 64/],
    ["a limit's name", 64, check((n) => `limits = [{ name = "${x(n)}", rate = "1/s" }]`), /1 to 64/],
    ["a scope's name", 64, check((n) => `rules = [{ scope = "${x(n)}" }]`), /is not a scope name/],
    ["a client's id", 512, check((n) => `clients.${x(n)}.redirect_uris = ["${CALLBACK}"]`), /1 to 512/],
    ["a configured redirect URI", 2048, check((n) => `clients.c.redirect_uris = ["${uri(n)}"]`), /at most 2048/],
    ["URLs of a server", 64, check(urls), /1 to 64 entries/],
    ["members of a bundle", 256, check((n) => bundle(list(n, (n) => `m${n}`))), /1 to 256 members/],
    ["bytes of a condition", 4096, check((n) => `rules = [{ require = 'args.a == "${x(n - 'args.a == ""'.length)}"' }]`), /at most 4096/],
    ["a budget's count", 1e9, check((n) => `limits = [{ quota = "${n}/day" }]`), /from 1 to 1000000000/],
    ["burst, for a rate of 2", 20_000, check((n) => `limits = [{ rate = "2/s", burst = ${n} }]`), /at most 10000 times/],
    ["days of a duration", 20 * 366, check((n) => `audit.max_age = "${n}d"`), /to 20 years/],
    ["workers", 255, check((n) => `workers = ${n}`), /mcpgate\.toml:2/],
  ];
  await tryEach(t, rows, BY_COMMAND);

  await t.test("the least of a size, a duration and a client's secret", async () => {
    for (const [least, make, words] of [
      [KIB, (n) => `servers.a.max_request = "${n}B"`, /1KiB or more/],
      [1000, (n) => `tokens.access_ttl = "${n}ms"`, /from 1s/],
      [16, (n) => `clients.c.secret = "${x(n)}"`, /16 or more/],
    ]) {
      BY_COMMAND.passes(await check(make)(least));
      BY_COMMAND.isRefused(await check(make)(least - 1), words);
    }
  });
});

test("local users", async (t) => {
  const gateway = await launch(t, SERVER);
  /** `command` rejects with the exit code and the output. */
  const user = (args, password) =>
    gateway.command(["user", ...args], password).then(
      () => ({ code: 0, stderr: "" }),
      ({ message }) => ({ code: Number(message.match(/^exit (\d+)/)[1]), stderr: message.slice(message.indexOf("\n")) }),
    );
  const rows = [
    ["a username", 64, (n) => user(["add", x(n), "--password-stdin"], `${x(8)}\n`), /1 to 64/],
    ["characters of a password", 1024, (n) => user(["passwd", "alice", "--password-stdin"], `${"é".repeat(n)}\n`), /8 to 1024/],
    ["bytes of an email address", 254, (n) => user(["edit", "alice", "--email", "@a.example".padStart(n, "x")]), /email address/],
    ["bytes of a group", 254, (n) => user(["edit", "alice", "--group", x(n)]), /group/],
  ];
  await tryEach(t, rows, BY_COMMAND);

  await t.test("the longest password signs in, and one that differs at its end does not", async () => {
    const browser = gateway.browser();
    const signIn = async (password) => browser.submit(await browser.open("/signin"), "/signin", { username: "alice", password });
    assert.notEqual((await signIn(`${"é".repeat(1023)}e`)).status, 303);
    expectStatus(await signIn("é".repeat(1024)), 303);
  });
});
