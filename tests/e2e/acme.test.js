// `[tls] acme` against pebble.

import assert from "node:assert/strict";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { test } from "node:test";
import { stateless } from "./servers/stateless.js";
import { eventually } from "./support/eventually.js";
import { configure, gauge } from "./support/gateway.js";
import { freePort } from "./support/loopback.js";
import { httpsGet, startPebble } from "./support/pebble.js";
import { onDatabase, startPostgres } from "./support/postgres.js";

const EXPIRY = "mcpgate_certificate_expiry_timestamp_seconds";
const DAY = 86_400;

async function configureFor(t, port, pebble, more = "") {
  const config = `
    public_url = "https://localhost:${port}"
    metrics.listen = "127.0.0.1:0"
    servers.tracker.url = "${(await stateless.start(t)).url}"
    ${pebble.config}
    ${more}`;
  return configure(t, config, { users: [] });
}

/** Fails unless the certificate is valid now, for localhost and under pebble's root. */
async function certificateAt(port, pebble) {
  const { status, certificate } = await httpsGet(`https://127.0.0.1:${port}/healthz`, { ca: pebble.root, servername: "localhost" });
  assert.equal(status, 200);
  return { serial: certificate.serialNumber, expiry: Date.parse(certificate.valid_to) / 1000 };
}

test("gets a certificate, and shows it to the very first caller after a restart", async (t) => {
  const port = await freePort();
  const pebble = await startPebble(t, port, DAY);
  const { serveOn } = await configureFor(t, port, pebble);
  const gateway = await serveOn(port);
  assert.match((await gateway.logged(/.*(got|cannot get) a certificate.*/))[0], /got a certificate/);
  const certificate = await certificateAt(port, pebble);
  assert.equal(await gauge(gateway, EXPIRY), certificate.expiry);

  assert.equal(await gateway.stop(), 0);
  async function knock() {
    let shown;
    while (!shown && !t.signal.aborted) {
      shown = await certificateAt(port, pebble).catch((error) => assert.equal(error.code, "ECONNREFUSED", error));
    }
    return shown;
  }
  const [first] = await Promise.all([knock(), serveOn(port)]);
  assert.deepEqual(first, certificate);
  assert.equal(pebble.issued(), 1);
});

test("renews a certificate before it ends", async (t) => {
  const port = await freePort();
  const pebble = await startPebble(t, port, 15);
  const gateway = await (await configureFor(t, port, pebble)).serveOn(port);
  const first = await eventually(() => certificateAt(port, pebble));
  await gateway.logged(/got a certificate.*got a certificate|cannot get/s);
  const second = await certificateAt(port, pebble);
  assert.ok(Date.now() / 1000 < first.expiry);
  assert.ok(second.expiry >= first.expiry + 9, "not before two thirds of its life");
  assert.equal(pebble.issued(), 2);
  assert.equal(await gauge(gateway, EXPIRY), second.expiry);
});

test("says so when the authority cannot reach it, and still answers probes", async (t) => {
  const port = await freePort();
  const elsewhere = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  await once(elsewhere, "listening");
  t.after(() => elsewhere.close());
  const pebble = await startPebble(t, elsewhere.address().port, DAY);
  const gateway = await (await configureFor(t, port, pebble)).serveOn(port);
  assert.match((await gateway.logged(/cannot get a certificate.*\n/))[0], /trying again in 2m.*Failed to connect to .* for the tls-alpn-01 challenge/);
  await assert.rejects(certificateAt(port, pebble), { code: "DEPTH_ZERO_SELF_SIGNED_CERT" });
  assert.equal((await httpsGet(`https://127.0.0.1:${port}/readyz`, { rejectUnauthorized: false })).status, 200);
  assert.equal(await gauge(gateway, EXPIRY), 0);
});

test("of two replicas one orders, both answer the challenge, and both show the certificate", async (t) => {
  const ports = [await freePort(), await freePort()];
  let connections = 0;
  const balancer = createServer((socket) => pipeline(socket, connect(ports[connections++ % 2], "127.0.0.1"), socket, () => {}));
  await once(balancer.listen(0, "127.0.0.1"), "listening");
  t.after(() => balancer.close());
  const { port: front } = balancer.address();
  const [pebble, database] = [await startPebble(t, front, DAY), await (await startPostgres(t)).createDatabase()];
  await Promise.all(ports.map(async (port) => (await configureFor(t, front, pebble, onDatabase(database.url))).serveOn(port)));

  const [one, other] = await eventually(() => Promise.all(ports.map((port) => certificateAt(port, pebble))));
  assert.deepEqual(one, other);
  assert.equal(pebble.issued(), 1);
  // It validates several times, and every one must succeed.
  assert.ok(connections >= 2);
});
