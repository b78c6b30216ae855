// The server that the conformance suite expects, on TypeScript SDK 2, for either era.

import { McpServer } from "@modelcontextprotocol/server";
import { say } from "../backend.js";
import { addPrompts, addResources, addTool, addTools } from "./content.js";
import { addQuestions, stateCodec } from "./questions.js";
import { addTasks, tasks } from "./tasks.js";

/** `notify` is for stateless HTTP, where the listeners are not this instance's. */
export function newServer({ era }, notify) {
  const server = new McpServer(
    { name: "fixture", version: "1" },
    {
      capabilities: { logging: {}, resources: { subscribe: true } },
      requestState: { verify: stateCodec.verify },
      extensions: era === "modern" ? [tasks] : [],
    },
  );
  for (const add of [addTools, addPrompts, addResources, addQuestions, addTasks]) add(server);
  if (era === "legacy") {
    for (const method of ["resources/subscribe", "resources/unsubscribe"]) server.server.setRequestHandler(method, () => ({}));
  }
  const triggers = {
    test_trigger_tool_change: notify?.toolsChanged ?? (() => server.sendToolListChanged()),
    test_trigger_prompt_change: notify?.promptsChanged ?? (() => server.sendPromptListChanged()),
  };
  for (const [name, announce] of Object.entries(triggers)) {
    addTool(server, name, () => {
      announce();
      return say("Announced.");
    });
  }
  return server;
}
