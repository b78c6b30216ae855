// The company's identity provider: the oidc-provider package, with a login page of our own because
// its built-in one loads a font from another host.

import { generateKeyPairSync, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { SignJWT } from "jose";
import Provider from "oidc-provider";
import { listen } from "./loopback.js";

const CLIENT = { client_id: "mcpgate", client_secret: "the gateway's secret at the provider" };
const LOGIN_PAGE = `<!doctype html><title>Company login</title><link rel="icon" href="data:,">
  <form method="post"><label>Employee <input name="account"></label><button>Log in</button></form>`;

/**
 * Listens, but is down until `register` has the gateway, whose config needs the issuer first.
 * `config` is the gateway's section for it, to which a test may append keys.
 */
export async function startProvider(t, name, { title = "Acme", allow = ["email:*@acme.example"] } = {}) {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const key = { ...privateKey.export({ format: "jwk" }), kid: "current" };
  const accounts = new Map([
    ["erin", { email: "erin@acme.example", groups: ["eng"] }],
    ["victor", { email: "victor@vendor.example", groups: [] }],
  ]);
  const issued = [];
  let handle = (_, response) => response.writeHead(503).end();
  const issuer = `http://127.0.0.1:${await listen(t, createServer((...exchange) => handle(...exchange)))}`;

  function register(gateway) {
    const redirect_uris = [`${gateway.origin}/signin/${name}/callback`];
    const provider = new Provider(issuer, {
      clients: [{ ...CLIENT, redirect_uris, grant_types: ["authorization_code", "refresh_token"] }],
      jwks: { keys: [key] },
      cookies: { keys: [randomUUID()] },
      claims: { email: ["email", "email_verified"], profile: ["groups"] },
      features: { devInteractions: { enabled: false } },
      // The strictest choice: a gateway that presents a refresh token twice loses the grant.
      rotateRefreshToken: true,
      ttl: { AccessToken: 600, Grant: 600, IdToken: 600, Interaction: 600, RefreshToken: 600, Session: 600 },
      findAccount: (_, sub) =>
        accounts.has(sub) ? { accountId: sub, claims: () => ({ sub, email_verified: true, ...accounts.get(sub) }) } : undefined,
      renderError: (context, error) => void (context.body = error),
    });
    provider.on("grant.success", ({ body }) => issued.push(body.access_token, body.id_token, body.refresh_token));
    const protocol = provider.callback();
    handle = (request, response) =>
      request.url.startsWith("/interaction/") ? interact(provider, request, response) : protocol(request, response);
  }

  return {
    issuer,
    /** The claims of each subject. A test changes them as an administrator would. */
    accounts,
    /** Every token that it has given the gateway. */
    issued,
    register,
    /** From now on it gives this JSON at `path`, as a provider that is set up wrongly would. */
    publish(path, json) {
      const usual = handle;
      handle = (request, response) =>
        request.url === path ? response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(json)) : usual(request, response);
    },
    config: `
      [providers.${name}]
      type = "oidc"
      title = "${title}"
      issuer = "${issuer}"
      client_id = "${CLIENT.client_id}"
      client_secret = "${CLIENT.client_secret}"
      allow = ${JSON.stringify(allow)}`,
    /** An ID-JAG about an account. `claims` has `aud`, `resource` and `client_id`. */
    signIdJag: (sub, claims) =>
      new SignJWT({ iss: issuer, sub, jti: randomUUID(), email_verified: true, ...accounts.get(sub), ...claims })
        .setProtectedHeader({ alg: "RS256", kid: key.kid, typ: "oauth-id-jag+jwt" })
        .setIssuedAt()
        .setExpirationTime("5m")
        .sign(privateKey),
  };
}

/** Takes the person's word for who they are, and consents for them as a company does for its own apps. */
async function interact(provider, request, response) {
  const { params } = await provider.interactionDetails(request, response);
  if (request.method === "GET") return response.writeHead(200, { "content-type": "text/html" }).end(LOGIN_PAGE);
  const accountId = new URLSearchParams(await text(request)).get("account");
  const grant = new provider.Grant({ accountId, clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  return provider.interactionFinished(request, response, { login: { accountId }, consent: { grantId: await grant.save() } });
}
