// Drives python_client.py, behind the same interface as the TypeScript clients.

import { join } from "node:path";
import { createInterface } from "node:readline";
import { PassThrough } from "node:stream";
import { PYTHON, start } from "../support/process.js";

export const python = {
  name: "Python SDK",
  revision: "2026-07-28",
  redirectUri: "http://127.0.0.1/cimd/callback",
  connect,
  connectWithCredentials: connect,
};

async function connect(t, { person, idJag, ...options }) {
  const script = join(import.meta.dirname, "python_client.py");
  const { child, crashed } = start(t, PYTHON, [script, JSON.stringify({ ...options, hasIdJag: Boolean(idJag) })]);
  const send = (value) => child.stdin.write(`${JSON.stringify(value)}\n`);
  // Notifications also come between commands, so they do not wait in line with the other events.
  const [notifications, events] = [[], new PassThrough({ objectMode: true })];
  createInterface(child.stdout)
    .on("line", (line) => {
      const event = JSON.parse(line);
      if ("notification" in event) notifications.push(event.notification);
      else events.write(event);
    })
    .on("close", () => events.end());
  const queue = events[Symbol.asyncIterator]();

  async function result(onProgress) {
    for (;;) {
      const { done, value: event } = await queue.next();
      if (done) await crashed();
      if ("result" in event) return event.result;
      if ("error" in event) throw new Error(event.error);
      if ("open" in event) await person.authorize(event.open);
      else if ("idJag" in event) send(await idJag(...event.idJag));
      else onProgress?.(event.progress);
    }
  }
  function ask(command, onProgress) {
    send(command);
    return result(onProgress);
  }

  return {
    ...(await result()),
    notifications,
    watch: (uri) => ask(["watch", uri]),
    listTools: () => ask(["list_tools"]),
    listPrompts: () => ask(["list_prompts"]),
    listResources: () => ask(["list_resources"]),
    getPrompt: (name) => ask(["get_prompt", name]),
    readResource: (uri) => ask(["read_resource", uri]),
    callTool: (name, args = {}, onProgress) => ask(["call_tool", name, args], onProgress),
    cancelTool: (name, args = {}) => ask(["cancel_tool", name, args]),
  };
}
