// A stdio MCP server, which misbehaves as the called tool's name says.

import { createInterface } from "node:readline";
import { Readable } from "node:stream";

function pour(output, text) {
  const endless = new Readable({ read: () => endless.push(text) });
  endless.pipe(output);
}

const TOOLS = {
  hang() {},
  die: () => process.stdout.write('{"jsonrpc":"2.0","id":', () => process.exit(1)),
  endless_line: () => pour(process.stdout, "x".repeat(16 << 10)),
  /** Reads no more, and outlives both the end of its input and SIGTERM. */
  freeze() {
    process.on("SIGTERM", () => {});
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 120_000);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const results = { "server/discover": { supportedVersions: ["2026-07-28"], capabilities: { tools: {} } }, "tools/list": { tools: [] } };
  if (Object.hasOwn(TOOLS, params?.name)) TOOLS[params.name]();
  else if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: results[method] ?? { content: [] } }));
}
