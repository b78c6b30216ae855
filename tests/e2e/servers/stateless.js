// A server on TypeScript SDK 2 that speaks 2026-07-28 and refuses every older revision.

import { toNodeHandler } from "@modelcontextprotocol/node";
import { acceptedContent, createMcpHandler, inputRequired, McpServer } from "@modelcontextprotocol/server";
import { z } from "zod";
import { Backend, say } from "./backend.js";

const report = ({ mcpReq }, progress) =>
  mcpReq.notify({ method: "notifications/progress", params: { progressToken: mcpReq._meta.progressToken, progress } });

/** Asks for a name first. The greeting travels in `requestState`, which the gateway seals. */
function greet({ mcpReq }) {
  const requestedSchema = z.object({ name: z.string() });
  const answer = acceptedContent(mcpReq.inputResponses, "who", requestedSchema);
  if (answer) return say(`${mcpReq.requestState()}, ${answer.name}`);
  const who = inputRequired.elicit({ message: "Who is there?", requestedSchema });
  return inputRequired({ inputRequests: { who }, requestState: "Hello" });
}

export const stateless = {
  revision: "2026-07-28",
  tools: ["echo", "export", "delete_issue", "greet"],
  start(t) {
    const backend = new Backend();
    function newServer() {
      const server = backend.addTools(new McpServer({ name: "stateless", version: "1" }), report);
      server.registerTool("greet", { annotations: { readOnlyHint: true } }, greet);
      return server;
    }
    return backend.listen(t, toNodeHandler(createMcpHandler(newServer, { legacy: "reject" })));
  },
};
