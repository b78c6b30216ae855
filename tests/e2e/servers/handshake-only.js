// A program on TypeScript SDK 1, with the tools of stateless_only.py.
// server-everything cannot show that a call was cancelled, nor change its tools on demand.

import { once } from "node:events";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import * as types from "@modelcontextprotocol/sdk/types.js";
import { z } from "zod";
import { say } from "./backend.js";
import { report, withSessions } from "./stateful.js";

const [cancelled, added, servers] = [new Set(), [], []];
const echo = ({ text }) => say(text);

function newServer() {
  const mcp = new McpServer({ name: "handshake-only", version: "1" }, { capabilities: { logging: {}, resources: { subscribe: true } } });
  const { server } = mcp;
  const add = (name, fields, handler) =>
    mcp.registerTool(name, { inputSchema: Object.fromEntries(fields.map((field) => [field, z.string()])) }, handler);
  const subscribed = new Set();
  // A change reaches every session, because the caller's need not be the one that listens.
  servers.push({ server, add, subscribed });
  let verbose = true;
  server.setRequestHandler(types.SetLevelRequestSchema, ({ params }) => {
    verbose = params.level === "debug";
    return {};
  });
  server.setRequestHandler(types.SubscribeRequestSchema, ({ params }) => {
    subscribed.add(params.uri);
    return {};
  });

  for (const name of ["echo", ...added]) add(name, ["text"], echo);
  add("wait", ["label"], async ({ label }, context) => {
    await Promise.all([once(context.signal, "abort"), report(context, 1)]);
    cancelled.add(label);
    return say("cancelled");
  });
  add("was_cancelled", ["label"], ({ label }) => say(cancelled.has(label) ? "yes" : "no"));
  add("log", [], async (_, context) => {
    for (const level of verbose ? ["debug", "warning"] : ["warning"]) {
      await context.sendNotification({ method: "notifications/message", params: { level, data: `At ${level}` } });
    }
    return say("logged");
  });
  add("add_tool", ["name"], ({ name }) => {
    added.push(name);
    for (const other of servers) other.add(name, ["text"], echo);
    return say("added");
  });
  add("touch", ["uri"], async ({ uri }) => {
    for (const other of servers) {
      if (other.server.transport && other.subscribed.has(uri)) await other.server.sendResourceUpdated({ uri });
    }
    return say("touched");
  });
  add("interview", [], async (_, { requestId }) => {
    const related = { relatedRequestId: requestId };
    const requestedSchema = { type: "object", properties: { name: { type: "string" } } };
    const person = await server.elicitInput({ message: "Who is there?", requestedSchema }, related);
    const messages = [{ role: "user", content: { type: "text", text: "Say something." } }];
    const model = await server.createMessage({ messages, maxTokens: 10 }, related);
    return say(`${person.content.name}: ${model.content.text}`);
  });
  add("ping_back", [], async (_, context) => {
    await context.sendRequest({ method: "ping" }, types.EmptyResultSchema);
    return say("answered");
  });
  return mcp;
}

if (process.argv[2] === "stdio") {
  await newServer().connect(new StdioServerTransport());
} else {
  const listener = createServer(withSessions(newServer));
  listener.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${listener.address().port}/mcp`));
}
