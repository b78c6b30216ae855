// Publishes a Client ID Metadata Document over HTTPS, under a throwaway certificate authority.

import { readFile } from "node:fs/promises";
import { createServer } from "node:https";
import { join } from "node:path";
import { listen } from "./loopback.js";
import { run } from "./process.js";
import { scratchDirectory } from "./scratch.js";

/** Returns the document's URL, and the config with which a gateway may fetch it. */
export async function publishClient(t, redirectUri) {
  const cwd = scratchDirectory();
  const certify = (name, extra = "") => {
    const key = `-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout ${name}.key`;
    const args = `req -x509 -days 1 -subj /CN=${name} -out ${name}.pem ${key} ${extra}`;
    return run(t, "openssl", args.trim().split(" "), { cwd });
  };
  await certify("ca");
  await certify("host", "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE");

  const tls = { cert: await readFile(join(cwd, "host.pem")), key: await readFile(join(cwd, "host.key")) };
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
    ca_file = '${join(cwd, "ca.pem")}'
    cimd_networks = ["127.0.0.0/8", "::1"]`;
  return { url, config };
}
