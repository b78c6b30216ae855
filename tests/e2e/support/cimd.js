// Publishes a Client ID Metadata Document over HTTPS, under a throwaway certificate authority.

import { readFile } from "node:fs/promises";
import { createServer } from "node:https";
import { certifyLoopback } from "./certificates.js";
import { listen } from "./loopback.js";

/** Returns the document's URL, and the config with which a gateway may fetch it. */
export async function publishClient(t, redirectUri) {
  const { ca, cert, key } = await certifyLoopback(t);
  const tls = { cert: await readFile(cert), key: await readFile(key) };
  const server = createServer(tls, (_, response) => {
    response.writeHead(200, { "content-type": "application/json" });
    response.end(
      JSON.stringify({
        client_id: url,
        client_name: "Published client",
        redirect_uris: [redirectUri],
        grant_types: ["authorization_code", "refresh_token"],
        token_endpoint_auth_method: "none",
      }),
    );
  });
  const url = `https://127.0.0.1:${await listen(t, server)}/client.json`;
  const config = `
    [outbound]
    ca_file = '${ca}'
    cimd_networks = ["127.0.0.0/8", "::1"]`;
  return { url, config };
}
