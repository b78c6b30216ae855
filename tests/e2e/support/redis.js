// Debian's Redis, on loopback and without persistence.

import { freePort } from "./loopback.js";
import { start } from "./process.js";
import { scratchDirectory } from "./scratch.js";

/** With `tls`, a certificate and its key, it takes no plain connection. A `port` brings a stopped one back, empty. */
export async function startRedis(t, { tls, port, flags = [] } = {}) {
  port ??= await freePort();
  const listener = tls
    ? ["--port", 0, "--tls-port", port, "--tls-cert-file", tls.cert, "--tls-key-file", tls.key, "--tls-auth-clients", "no"]
    : ["--port", port];
  const server = start(t, "redis-server", ["--bind", "127.0.0.1", "--save", "", ...listener, ...flags], { cwd: scratchDirectory() });
  await server.printed(/Ready to accept connections/);
  return { ...server, port, url: `${tls ? "rediss" : "redis"}://127.0.0.1:${port}` };
}
