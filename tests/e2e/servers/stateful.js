// A 2025-era server with sessions, on TypeScript SDK 1.

import { randomUUID } from "node:crypto";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { Backend } from "./backend.js";

export const report = (context, progress) =>
  context.sendNotification({
    method: "notifications/progress",
    params: { progressToken: context._meta.progressToken, progress },
  });

/** A request handler that gives each session a server of its own. */
export function withSessions(newServer) {
  const sessions = new Map();
  async function newTransport() {
    const transport = new StreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
      onsessionclosed: (id) => sessions.delete(id),
    });
    await newServer().connect(transport);
    return transport;
  }
  return async (request, response, message) => {
    const id = request.headers["mcp-session-id"];
    const transport = id ? sessions.get(id) : await newTransport();
    if (transport) await transport.handleRequest(request, response, message);
    else response.writeHead(404).end();
  };
}

export const stateful = {
  revision: "2025-11-25",
  tools: ["echo", "export", "delete_issue"],
  start(t) {
    const backend = new Backend();
    return backend.listen(t, withSessions(() => backend.addTools(new McpServer({ name: "stateful", version: "1" }), report)));
  },
};
