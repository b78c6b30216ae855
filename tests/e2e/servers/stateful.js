// A 2025-era server with sessions, on TypeScript SDK 1.

import { randomUUID } from "node:crypto";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { Backend } from "./backend.js";

const report = (context, progress) =>
  context.sendNotification({
    method: "notifications/progress",
    params: { progressToken: context._meta.progressToken, progress },
  });

export const stateful = {
  revision: "2025-11-25",
  tools: ["echo", "export", "delete_issue"],
  start(t) {
    const [backend, sessions] = [new Backend(), new Map()];
    async function newTransport() {
      const transport = new StreamableHTTPServerTransport({
        sessionIdGenerator: randomUUID,
        onsessioninitialized: (id) => sessions.set(id, transport),
        onsessionclosed: (id) => sessions.delete(id),
      });
      await backend.addTools(new McpServer({ name: "stateful", version: "1" }), report).connect(transport);
      return transport;
    }
    return backend.listen(t, async (request, response, message) => {
      const id = request.headers["mcp-session-id"];
      const transport = id ? sessions.get(id) : await newTransport();
      if (transport) await transport.handleRequest(request, response, message);
      else response.writeHead(404).end();
    });
  },
};
