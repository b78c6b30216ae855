// An OAuth client by hand, for the tests that drive a real browser.

import assert from "node:assert/strict";
import { createHash, randomBytes } from "node:crypto";
import { startCallback } from "./loopback.js";

/** Registers an application, which gives the person a URL to open and redeems their code. */
export async function registerApplication(t, gateway, name = "Notebook") {
  const [callback, verifier] = [await startCallback(t), randomBytes(32).toString("base64url")];
  const registration = await fetch(`${gateway.origin}/register`, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ client_name: name, redirect_uris: [callback], token_endpoint_auth_method: "none" }),
  });
  assert.equal(registration.status, 201);
  const common = { client_id: (await registration.json()).client_id, redirect_uri: callback, resource: gateway.url };
  const query = new URLSearchParams({
    ...common,
    response_type: "code",
    state: "the-state",
    code_challenge: createHash("sha256").update(verifier).digest("base64url"),
    code_challenge_method: "S256",
  });
  return {
    authorizationUrl: `${gateway.origin}/authorize?${query}`,
    /** Waits for the browser to land on the callback, and returns the response's own parameters. */
    async response(page) {
      await page.waitForURL(`${callback}?**`);
      assert.equal(await page.locator("body").innerText(), "The application got a GET.");
      const { state, iss, ...rest } = Object.fromEntries(new URL(page.url()).searchParams);
      assert.deepEqual([state, iss], ["the-state", gateway.origin]);
      return rest;
    },
    async redeem(code) {
      const body = new URLSearchParams({ ...common, grant_type: "authorization_code", code, code_verifier: verifier });
      return (await fetch(`${gateway.origin}/token`, { method: "POST", body })).json();
    },
  };
}
