// An MCP server by hand, which misbehaves as the called tool's name says.

import { createServer } from "node:http";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import { listen } from "../support/loopback.js";

const PADDING = "x".repeat(16 << 10);
const progress = (message = "") =>
  `data: ${JSON.stringify({ jsonrpc: "2.0", method: "notifications/progress", params: { progressToken: 1, progress: 1, message } })}\n\n`;
const OPENING = '{"jsonrpc":"2.0","id":1,"result":{"content":[{"type":"text","text":"';

function begin(response, type, text) {
  response.writeHead(200, { "content-type": type }).write(text);
  return response;
}
const json = (response) => begin(response, "application/json", OPENING);
const events = (response, more = "") => begin(response, "text/event-stream", progress() + more);
const die = (response) => response.write(" ", () => response.destroy());

function drip(stream, text) {
  const timer = setInterval(() => stream.write(text), 100);
  stream.on("close", () => clearInterval(timer));
}

function pour(response, text) {
  const endless = new Readable({ read: () => endless.push(text) });
  endless.pipe(response);
}

const TOOLS = {
  hang() {},
  reset: (response) => response.socket.resetAndDestroy(),
  not_http: (response) => response.socket.end("This is not HTTP.\r\n\r\n"),
  drip_head({ socket }) {
    socket.write("HTTP/1.1 200 OK\r\nx-slow: ");
    drip(socket, "x");
  },
  drip_json: (response) => drip(json(response), "x"),
  die_in_json: (response) => die(json(response)),
  endless_json: (response) => pour(json(response), PADDING),
  endless_error: (response) => pour(response.writeHead(500, { "content-type": "text/plain" }), PADDING),
  quiet_stream: (response) => events(response),
  drip_stream: (response) => drip(events(response), progress()),
  die_in_event: (response) => die(events(response, `data: ${OPENING}`)),
  endless_event: (response) => pour(events(response, `data: ${OPENING}`), PADDING),
  endless_stream: (response) => pour(events(response), progress(PADDING)),
  large: (response) => json(response).end(`${PADDING.repeat(768)}"}]}}`),
};

/** `bodies` are the requests that reached it, and `open` the answers that the gateway has not yet hung up on. */
export async function startBackend(t) {
  const [bodies, open] = [[], new Set()];
  const server = createServer(async (request, response) => {
    // A gateway that is killed may leave half a request.
    const body = await buffer(request).catch(() => {});
    if (!body) return;
    bodies.push(body);
    open.add(response.on("close", () => open.delete(response)));
    const tool = request.headers["mcp-name"];
    if (Object.hasOwn(TOOLS, tool)) return TOOLS[tool](response);
    const result = request.headers["mcp-method"] === "tools/list" ? { tools: [] } : { content: [] };
    const [, id = 1] = body.toString().match(/"id":(\d+|"[\w-]+")/) ?? [];
    response.writeHead(200, { "content-type": "application/json" }).end(`{"jsonrpc":"2.0","id":${id},"result":${JSON.stringify(result)}}`);
  });
  const url = `http://127.0.0.1:${await listen(t, server)}/mcp`;
  return {
    bodies,
    open,
    callsOf: (tool) => bodies.filter((body) => body.includes(`"name":"${tool}"`)).length,
    /** The config's line for a server that it stands for. */
    as: (name = "tracker", keys = "") => `servers.${name} = { url = "${url}", transport = "http", era = "both"${keys && `, ${keys}`} }`,
  };
}
