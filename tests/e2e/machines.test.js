// The SDKs' own providers for getting a token without a browser.

import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { describe, test } from "node:test";
import { python } from "./clients/python.js";
import { typescript1, typescript2 } from "./clients/typescript.js";
import { stateful } from "./servers/stateful.js";
import { startGateway } from "./support/gateway.js";
import { startProvider } from "./support/provider.js";
import { scratchDirectory } from "./support/scratch.js";

const clientId = "ci";
// As `openssl rand -base64` makes them. Python percent-encodes these signs for Basic; TypeScript does not.
const clientSecret = "Zk3+q9/Lw0xT7bV2+mYc5A/8dHs=";

for (const sdk of [typescript1, typescript2, python]) {
  /** Starts a gateway that lets only `who` echo and nobody delete, so the calls show whose token it is. */
  async function startFor(t, who, config) {
    const backend = await stateful.start(t);
    const rules = `
      [[rules]]
      tools = ["echo"]
      allow = ["${who}"]

      [[rules]]
      tools = ["delete_*"]
      deny = ["${who}"]`;
    return { backend, gateway: await startGateway(t, backend, `${rules}\n${config}`) };
  }

  async function assertWorks(t, { backend, gateway }, credentials) {
    const client = await sdk.connectWithCredentials(t, { url: gateway.url, issuer: gateway.origin, clientId, ...credentials });
    assert.equal(await client.callTool("echo", { text: "héllo" }), "héllo");
    await assert.rejects(client.callTool("delete_issue"), /Unknown tool: delete_issue/);
    assert.deepEqual(backend.called(), ["echo"]);
    for (const { headers } of backend.requests) assert.equal(headers.authorization, undefined);
  }

  describe(`${sdk.name} without a browser`, () => {
    test("calls as a machine, with a secret", async (t) => {
      const config = `
        [clients.${clientId}]
        secret = "${clientSecret}"
        grants = ["client_credentials"]`;
      await assertWorks(t, await startFor(t, `client:${clientId}`, config), { clientSecret });
    });

    test("calls as a machine, with private_key_jwt", async (t) => {
      const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
      const jwks = join(scratchDirectory(), "jwks.json");
      await writeFile(jwks, JSON.stringify({ keys: [publicKey.export({ format: "jwk" })] }));
      const config = `
        [clients.${clientId}]
        jwks_file = '${jwks}'
        grants = ["client_credentials"]`;
      const credentials = { privateKey: privateKey.export({ type: "pkcs8", format: "pem" }), algorithm: "ES256" };
      await assertWorks(t, await startFor(t, `client:${clientId}`, config), credentials);
    });

    // SDK 1 has no provider for ID-JAGs.
    if (sdk !== typescript1) {
      test("calls as the person whom an ID-JAG names", async (t) => {
        const provider = await startProvider(t, "acme");
        const config = `${provider.config}
          [clients.${clientId}]
          secret = "${clientSecret}"
          grants = ["urn:ietf:params:oauth:grant-type:jwt-bearer"]`;
        const started = await startFor(t, "group:acme/eng", config);
        provider.register(started.gateway);
        const idJag = (aud, resource) => provider.signIdJag("erin", { aud, resource, client_id: clientId });
        await assertWorks(t, started, { clientSecret, idJag });
      });
    }
  });
}
