// A server with an App, on TypeScript SDK 2 and in both eras. A test can change what it offers while it runs.

import { RESOURCE_MIME_TYPE } from "@modelcontextprotocol/ext-apps/server";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, Server } from "@modelcontextprotocol/server";
import { Backend, say } from "./backend.js";

export const TEMPLATE = "ui://dashboard/view.html";

function firstOffer() {
  const inputSchema = () => ({ type: "object", properties: { text: { type: "string" } } });
  const ui = {
    csp: { connectDomains: ["https://api.example.com", "https://tracker.example.net"] },
    permissions: { camera: {}, clipboardWrite: {} },
  };
  return {
    instructions: "Search before you report.",
    tools: {
      search: { description: "Finds figures.", inputSchema: inputSchema() },
      report: { description: "Files a report.", inputSchema: inputSchema() },
      show: { inputSchema: inputSchema(), _meta: { ui: { resourceUri: TEMPLATE } } },
      refresh: { inputSchema: inputSchema(), _meta: { ui: { resourceUri: TEMPLATE, visibility: ["app"] } } },
    },
    template: { text: "<p>The figures</p>", _meta: { ui } },
  };
}

/** The backend's `offer` is read anew for each request, and no change to it is announced. */
export function startDashboard(t) {
  const offer = firstOffer();
  const resource = { uri: TEMPLATE, mimeType: RESOURCE_MIME_TYPE };
  function newServer() {
    const options = { capabilities: { tools: {}, resources: {} }, instructions: offer.instructions };
    const server = new Server({ name: "dashboard", version: "1" }, options);
    server.setRequestHandler("tools/list", () => ({ tools: Object.entries(offer.tools).map(([name, tool]) => ({ name, ...tool })) }));
    server.setRequestHandler("tools/call", ({ params }) => say(`${params.name} ran`));
    server.setRequestHandler("resources/list", () => ({ resources: [{ ...resource, name: "view" }] }));
    server.setRequestHandler("resources/read", () => ({ contents: [{ ...resource, ...offer.template }] }));
    return server;
  }
  return Object.assign(new Backend(), { offer }).listen(t, toNodeHandler(createMcpHandler(newServer)));
}
