// Drives python_client.py, behind the same interface as the TypeScript clients.

import { join } from "node:path";
import { createInterface } from "node:readline";
import { start } from "../support/process.js";

// An interpreter that has requirements.txt installed.
const PYTHON = process.env.PYTHON ?? "python3";

export const python = {
  name: "Python SDK",
  redirectUri: "http://127.0.0.1/cimd/callback",
  async connect(t, { url, person, clientMetadataUrl }) {
    const script = join(import.meta.dirname, "python_client.py");
    const { child, crashed } = start(t, PYTHON, [script, url, ...(clientMetadataUrl ? [clientMetadataUrl] : [])]);
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();

    async function result(onProgress) {
      for (;;) {
        const line = await lines.next();
        if (line.done) await crashed();
        const event = JSON.parse(line.value);
        if ("result" in event) return event.result;
        if ("error" in event) throw new Error(event.error);
        if ("open" in event) await person.authorize(event.open);
        else onProgress(event.progress);
      }
    }
    function ask(command, onProgress) {
      child.stdin.write(`${JSON.stringify(command)}\n`);
      return result(onProgress);
    }

    return {
      revision: await result(),
      listTools: () => ask({ list: true }),
      callTool: (name, args = {}, onProgress) => ask({ name, args }, onProgress),
    };
  },
};
