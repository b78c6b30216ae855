// Runs the mcpgate binary as an operator would.

import { writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { run, start } from "./process.js";
import { scratchDirectory } from "./scratch.js";

const MCPGATE = resolve(process.env.MCPGATE ?? join(import.meta.dirname, "../../../target/debug/mcpgate"));
// The developer's own config must not reach the gateway under test.
const env = { ...process.env, MCPGATE_CONFIG: undefined };

export const ALICE = { username: "alice", password: "correct horse battery staple" };

/** Starts a command that listens, and reads its server's URL from the banner. */
export async function startMcpgate(t, args, cwd = scratchDirectory()) {
  const { printed } = start(t, MCPGATE, [...args, "--listen", "127.0.0.1:0"], { cwd, env });
  const [url] = await printed(/http:\S+\/mcp(?=\n)/);
  return { url, origin: new URL(url).origin, printed };
}

/** Starts a gateway with the user alice and one server. `config` follows `[servers.tracker]`; `top` precedes it. */
export async function startGateway(t, backend, config = "", top = "") {
  const cwd = scratchDirectory();
  await writeFile(join(cwd, "mcpgate.toml"), `${top}\n[servers.tracker]\nurl = "${backend.url}"\n${config}`);
  const input = `${ALICE.password}\n`;
  await run(t, MCPGATE, ["user", "add", ALICE.username, "--password-stdin"], { cwd, env, input });
  return startMcpgate(t, ["serve"], cwd);
}
