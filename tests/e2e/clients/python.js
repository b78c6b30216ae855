// Drives python_client.py, behind the same interface as the TypeScript clients.

import { join } from "node:path";
import { createInterface } from "node:readline";
import { PYTHON, start } from "../support/process.js";

export const python = {
  name: "Python SDK",
  redirectUri: "http://127.0.0.1/cimd/callback",
  connect,
  connectWithCredentials: connect,
};

async function connect(t, { person, idJag, ...options }) {
  const script = join(import.meta.dirname, "python_client.py");
  const { child, crashed } = start(t, PYTHON, [script, JSON.stringify({ ...options, hasIdJag: Boolean(idJag) })]);
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const send = (value) => child.stdin.write(`${JSON.stringify(value)}\n`);

  async function result(onProgress) {
    for (;;) {
      const line = await lines.next();
      if (line.done) await crashed();
      const event = JSON.parse(line.value);
      if ("result" in event) return event.result;
      if ("error" in event) throw new Error(event.error);
      if ("open" in event) await person.authorize(event.open);
      else if ("idJag" in event) send(await idJag(...event.idJag));
      else onProgress(event.progress);
    }
  }
  function ask(command, onProgress) {
    send(command);
    return result(onProgress);
  }

  return {
    revision: await result(),
    listTools: () => ask({ list: true }),
    callTool: (name, args = {}, onProgress) => ask({ name, args }, onProgress),
  };
}
