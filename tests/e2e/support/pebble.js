// Let's Encrypt's test authority, on loopback. It really validates, at localhost.

import { once } from "node:events";
import { readFile, writeFile } from "node:fs/promises";
import { get } from "node:https";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { certifyLoopback } from "./certificates.js";
import { eventually } from "./eventually.js";
import { freePort } from "./loopback.js";
import { start } from "./process.js";
import { scratchDirectory } from "./scratch.js";

export async function httpsGet(url, options) {
  const [response] = await once(get(url, { agent: false, ...options }), "response");
  return { certificate: response.socket.getPeerCertificate(), status: response.statusCode, body: await text(response) };
}

/** It looks for the challenge at `tlsPort`. Returns the config that uses it, and the root that it issues under. */
export async function startPebble(t, tlsPort, lifeInSeconds) {
  const [{ ca, cert, key }, file] = [await certifyLoopback(t), join(scratchDirectory(), "pebble.json")];
  const [listenAddress, managementListenAddress] = [`127.0.0.1:${await freePort()}`, `127.0.0.1:${await freePort()}`];
  const settings = { listenAddress, managementListenAddress, certificate: cert, privateKey: key, tlsPort, httpPort: tlsPort };
  await writeFile(file, JSON.stringify({ pebble: { ...settings, certificateValidityPeriod: lifeInSeconds } }));
  // By default it leaves these to chance. Each order now needs a challenge of its own.
  const env = { PATH: process.env.PATH, PEBBLE_VA_NOSLEEP: "1", PEBBLE_WFE_NONCEREJECT: "0", PEBBLE_AUTHZREUSE: "0" };
  const pebble = start(t, "pebble", ["-config", file], { env });
  const trust = { ca: await readFile(ca) };
  const fetchRoot = async () => {
    await httpsGet(`https://${listenAddress}/dir`, trust);
    return (await httpsGet(`https://${managementListenAddress}/roots/0`, trust)).body;
  };
  return {
    ...pebble,
    root: await Promise.race([pebble.crashed(), eventually(fetchRoot)]),
    issued: () => pebble.output.stdout.match(/Issued certificate serial/g)?.length ?? 0,
    config: `
      outbound.ca_file = '${ca}'
      tls.acme = { directory = "https://${listenAddress}/dir", email = "ops@example.com" }`,
  };
}
