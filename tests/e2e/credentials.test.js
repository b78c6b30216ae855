// What the gateway shows to a server: a JWT of its own, or each person's account or API key.

import assert from "node:assert/strict";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { createRemoteJWKSet, jwtVerify } from "jose";
import { typescript1, typescript2 } from "./clients/typescript.js";
import { everything } from "./servers/programs.js";
import { startProtected } from "./servers/protected.js";
import { stateful } from "./servers/stateful.js";
import { stateless } from "./servers/stateless.js";
import { ALICE, BOB, startGatewayFor } from "./support/gateway.js";
import { listen } from "./support/loopback.js";
import { connect, SDKS } from "./support/matrix.js";
import { Person } from "./support/person.js";

const users = [ALICE, BOB];

test("jwt: jose verifies it against the JWKS, for that server alone", async (t) => {
  const [plain, named] = [await stateful.start(t), await stateless.start(t)];
  const servers = {
    plain: { url: plain.url, auth: { type: "jwt" } },
    named: { url: named.url, auth: { type: "jwt", header: "X-Identity" } },
  };
  const alice = { ...ALICE, flags: ["--email", "alice@example.com", "--group", "eng"] };
  const gateway = await startGatewayFor(t, servers, { users: [alice, BOB] });
  const keys = createRemoteJWKSet(new URL("/.well-known/jwks.json", gateway.origin));
  const required = { issuer: gateway.origin, algorithms: ["ES256"], typ: "at+jwt", requiredClaims: ["sub", "exp", "client_id"] };
  const verify = async (token, { url }) => (await jwtVerify(token, keys, { ...required, audience: url })).payload;

  async function headersOfCall(name, backend, user) {
    const client = await connect(t, typescript2, { url: gateway.urlOf(name), person: new Person({ user }) });
    assert.equal(await client.callTool("echo", { text: "signed" }), "signed");
    return backend.received("tools/call").at(-1).headers;
  }

  const [, token] = (await headersOfCall("plain", plain, ALICE)).authorization.match(/^Bearer (\S+)$/);
  const hers = await verify(token, plain);
  assert.deepEqual([hers.email, hers.groups], ["alice@example.com", ["eng"]]);
  await assert.rejects(verify(token, named), { claim: "aud" });

  const headers = await headersOfCall("named", named, BOB);
  assert.equal(headers.authorization, undefined);
  const his = await verify(headers["x-identity"], named);
  assert.notEqual(his.sub, hers.sub);
  assert.notEqual(his.client_id, hers.client_id);
  assert.equal(his.email, undefined);
});

test("client_credentials: the operator chooses the scopes, and not the server", async (t) => {
  const [backend, asked] = [await stateless.start(t), []];
  const service = createServer(async (request, response) => {
    const json = (value) => response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(value));
    const scopes_supported = ["other-api/admin"];
    if (request.url.includes("oauth-protected-resource")) return json({ resource: url, authorization_servers: [issuer], scopes_supported });
    if (request.url.includes("oauth-authorization-server")) return json({ issuer, token_endpoint: `${issuer}/token`, scopes_supported });
    if (request.url === "/token") {
      asked.push(new URLSearchParams(await text(request)).get("scope"));
      return json({ access_token: "the-gateways-own", token_type: "Bearer", expires_in: 3600 });
    }
    if (!request.headers.authorization) return response.writeHead(401, { "www-authenticate": `Bearer scope="${scopes_supported}"` }).end();
    const headers = Object.entries(request.headers).filter(([name]) => /^(accept|authorization|content-type|mcp-.*)$/.test(name));
    const answer = await fetch(backend.url, { method: "POST", headers, body: await text(request) });
    response.writeHead(answer.status, { "content-type": answer.headers.get("content-type") }).end(await answer.text());
  });
  const issuer = `http://127.0.0.1:${await listen(t, service)}`;
  const [url, auth] = [`${issuer}/mcp`, { type: "client_credentials", issuer, client_id: "mcpgate", client_secret: "its secret" }];
  const gateway = await startGatewayFor(t, { unset: { url, auth }, set: { url, auth: { ...auth, scopes: ["read"] } } });
  for (const name of ["unset", "set"]) {
    const client = await connect(t, typescript2, { url: gateway.urlOf(name), person: new Person() });
    assert.equal(await client.callTool("echo", { text: name }), name);
    assert.equal(backend.received("tools/call").at(-1).headers.authorization, "Bearer the-gateways-own");
  }
  assert.deepEqual(asked, [null, "read"]);
});

test("oauth, with an SDK-protected server as the remote", async (t) => {
  const { url, accounts } = await startProtected(t);
  const gateway = await startGatewayFor(t, { remote: { url, auth: { type: "oauth" } } }, { users });
  const [alice, bob] = users.map((user) => new Person({ user }));
  const open = (sdk, person) => connect(t, sdk, { url: gateway.urlOf("remote"), person });

  accounts.visitor = "her account";
  const hers = await open(typescript1, alice);
  accounts.visitor = "his account";
  const his = await open(typescript2, bob);
  const whoAreThey = () => Promise.all([hers, his].map((client) => client.callTool("whoami")));

  await t.test("each person connects at consent, and calls with their own account", async () => {
    assert.deepEqual(await whoAreThey(), ["her account", "his account"]);
    assert.equal(accounts.clients.size, 1, "the gateway registers once");
  });

  await t.test("a connection serves the person's other clients too", async () => {
    for (const sdk of SDKS) assert.equal(await (await open(sdk, alice)).callTool("whoami"), "her account");
  });

  await t.test("racing calls refresh each connection once, and again later", async () => {
    for (const round of [1, 2]) {
      accounts.accessTokens.clear();
      const answers = await Promise.all(Array.from({ length: 5 }, whoAreThey));
      assert.deepEqual(answers, Array(5).fill(["her account", "his account"]));
      assert.equal(accounts.refreshes, round * users.length);
    }
  });

  await t.test("a lapsed connection answers with a link", async () => {
    accounts.accessTokens.clear();
    accounts.refreshTokens.clear();
    for (const client of [hers, his]) {
      await assert.rejects(client.callTool("whoami"), ({ message, data }) => {
        assert.ok(data.url.startsWith(`${gateway.origin}/account/connections/remote`), data.url);
        return message.includes(data.url);
      });
    }
  });
});

test("user_secret: each person's key reaches a child in its environment, and a server in a header", async (t) => {
  const backend = await stateless.start(t);
  const servers = {
    child: { ...everything.stdio(), auth: { type: "user_secret", env: "API_KEY" } },
    remote: { url: backend.url, auth: { type: "user_secret", header: "X-Api-Key" } },
  };
  const gateway = await startGatewayFor(t, servers, { users });
  for (const [user, sdk] of [
    [ALICE, typescript1],
    [BOB, typescript2],
  ]) {
    const secret = `key-of-${user.username}`;
    const person = new Person({ user, secret });
    const child = await connect(t, sdk, { url: gateway.urlOf("child"), person });
    assert.equal(JSON.parse(await child.callTool("get-env")).API_KEY, secret);
    const remote = await connect(t, sdk, { url: gateway.urlOf("remote"), person });
    assert.equal(await remote.callTool("echo", { text: "keyed" }), "keyed");
    assert.equal(backend.received("tools/call").at(-1).headers["x-api-key"], secret);
  }
});
