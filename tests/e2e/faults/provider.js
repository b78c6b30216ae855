// The least of an OpenID provider. It signs Erin in without asking, and is reached through a relay.

import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { exportJWK, generateKeyPair, SignJWT } from "jose";
import { listen } from "../support/loopback.js";
import { expectStatus } from "./gateway.js";
import { startRelay } from "./relay.js";

export async function startProvider(t) {
  const { publicKey, privateKey } = await generateKeyPair("RS256");
  const endpoints = {
    "/.well-known/openid-configuration": () => ({
      issuer,
      authorization_endpoint: `${issuer}/authorize`,
      token_endpoint: `${issuer}/token`,
      jwks_uri: `${issuer}/keys`,
      response_types_supported: ["code"],
      subject_types_supported: ["public"],
      code_challenge_methods_supported: ["S256"],
      id_token_signing_alg_values_supported: ["RS256"],
    }),
    "/keys": async () => ({ keys: [{ ...(await exportJWK(publicKey)), kid: "only" }] }),
    async "/token"(form) {
      if (form.has("refresh_token")) provider.rechecks++;
      const claims = { iss: issuer, aud: "mcpgate", sub: "erin", email: "erin@acme.example", email_verified: true, groups: [] };
      const jwt = new SignJWT({ ...claims, nonce: form.get("code") ?? undefined }).setProtectedHeader({ alg: "RS256", kid: "only" });
      const id_token = await jwt.setIssuedAt().setExpirationTime("5m").sign(privateKey);
      return { token_type: "Bearer", access_token: "access", refresh_token: "refresh", id_token };
    },
  };
  const server = createServer(async (request, response) => {
    const answer = await endpoints[request.url](new URLSearchParams(await text(request).catch(() => "")));
    response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(answer));
  });
  const relay = await startRelay(t, `http://127.0.0.1:${await listen(t, server)}`);
  const issuer = new URL(relay.url).origin;
  const provider = {
    ...relay,
    rechecks: 0,
    config: `providers.acme = { type = "oidc", issuer = "${issuer}", client_id = "mcpgate", client_secret = "secret", allow = ["*"], recheck = "1s" }`,
    leave: async (browser) => browser.submit(await browser.open("/signin"), "/signin/acme"),
    /** Comes back from where `leave` led. The code is the nonce, so the provider need remember nothing. */
    comeBack(browser, departure) {
      const query = new URL(expectStatus(departure, 303).headers.location).searchParams;
      return browser.open(`/signin/acme/callback?${new URLSearchParams({ state: query.get("state"), code: query.get("nonce") })}`);
    },
  };
  return provider;
}
