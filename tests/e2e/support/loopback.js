// Listeners on loopback that end with the test that started them.

import { once } from "node:events";
import { createServer } from "node:http";

/** Listens on a free port, and returns it. */
export async function listen(t, server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    server.closeAllConnections();
  });
  return server.address().port;
}

/** A port for a program that cannot pick its own. */
export async function freePort() {
  const server = createServer();
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

/** An application's redirect URI, on an origin of its own. It takes only GET, as real ones do. */
export async function startCallback(t) {
  const server = createServer((request, response) => {
    response.writeHead(request.method === "GET" ? 200 : 405, { "content-type": "text/plain" });
    response.end(`The application got a ${request.method}.`);
  });
  return `http://127.0.0.1:${await listen(t, server)}/callback`;
}
