// Adds a token to each request, for a client that cannot get one.

import { createServer, request as send } from "node:http";
import { pipeline } from "node:stream";
import { listen } from "./loopback.js";

/** Relays everything to `target`, and returns the URL to use instead. */
export async function startRelay(t, target, token) {
  const server = createServer((request, response) => {
    // Only the relay's own name is replaced: a foreign Host or Origin is for the gateway to refuse.
    const own = `127.0.0.1:${request.socket.localPort}`;
    // Raw headers keep their case and their repeats.
    const headers = request.rawHeaders.map((text) => text.replace(own, new URL(target).host));
    const options = { method: request.method, headers: [...headers, "Authorization", `Bearer ${token}`], agent: false };
    const onward = send(target, options, (answer) => {
      response.writeHead(answer.statusCode, answer.rawHeaders).flushHeaders();
      pipeline(answer, response, () => {});
    });
    onward.on("error", () => response.destroy());
    // Hanging up is how a 2026-07-28 client cancels.
    response.on("close", () => onward.destroy());
    request.pipe(onward);
  });
  return `http://127.0.0.1:${await listen(t, server)}/mcp`;
}
