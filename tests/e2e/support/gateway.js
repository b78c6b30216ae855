// Runs the mcpgate binary as an operator would.

import { writeFile } from "node:fs/promises";
import { join, resolve } from "node:path";
import { run, start } from "./process.js";
import { scratchDirectory } from "./scratch.js";

const MCPGATE = resolve(process.env.MCPGATE ?? join(import.meta.dirname, "../../../target/debug/mcpgate"));
// The developer's own config must not reach the gateway under test. The other variable must not get past it.
const env = { ...process.env, MCPGATE_CONFIG: undefined, ONLY_FOR_THE_GATEWAY: "set" };

export const ALICE = { username: "alice", password: "correct horse battery staple" };
export const BOB = { username: "bob", password: "a different long password" };

/** Starts a command that listens, and reads its server's URL from the banner. */
export async function startMcpgate(t, [command, ...args], cwd = scratchDirectory()) {
  const { printed } = start(t, MCPGATE, [command, "--listen", "127.0.0.1:0", ...args], { cwd, env });
  const [url] = await printed(/http:\S+\/mcp(?=\n)/);
  return { url, origin: new URL(url).origin, printed };
}

/** Adds a local user to the gateway that will run in `cwd`. */
export function addUser(t, cwd, { username, password, flags = [] }) {
  return run(t, MCPGATE, ["user", "add", username, "--password-stdin", ...flags], { cwd, env, input: `${password}\n` });
}

/** Writes a config and adds its users, and starts nothing yet. */
export async function configure(t, config, { users = [ALICE], cwd = scratchDirectory() } = {}) {
  await writeFile(join(cwd, "mcpgate.toml"), config);
  for (const user of users) await addUser(t, cwd, user);
  /** Runs another command with the same config, to its end. */
  async function command(...args) {
    const { exited, output } = start(t, MCPGATE, args, { cwd, env });
    return { code: await exited, ...output };
  }
  /** The events of the audit trail that match `filters`, oldest first. They are written a moment after the act. */
  async function trail(...filters) {
    const lines = await run(t, MCPGATE, ["audit", "--json", ...filters], { cwd, env });
    return lines.split("\n").filter(Boolean).map((line) => JSON.parse(line));
  }
  /** Serves on a port that the test has chosen, and returns the process. */
  async function serveOn(port) {
    // The test's end need not wait for a drain, or for a database that has gone first.
    const gateway = start(t, MCPGATE, ["serve", "--listen", `127.0.0.1:${port}`], { cwd, env, killSignal: "SIGKILL" });
    await gateway.printed(/\/mcp\n/);
    return gateway;
  }
  return { cwd, command, trail, serveOn };
}

async function serve(t, config, options) {
  const configured = await configure(t, config, options);
  return { ...configured, ...(await startMcpgate(t, ["serve"], configured.cwd)) };
}

/** The page of a gateway that has `[metrics]`. */
export async function scrape(gateway) {
  const [url] = await gateway.printed(/http:\S+\/metrics(?=\n)/);
  return (await fetch(url)).text();
}

/** The value of a metric that has no labels. */
export async function gauge(gateway, name) {
  return Number((await scrape(gateway)).match(new RegExp(`^${name} (\\S+)$`, "m"))?.[1]);
}

/** Starts a gateway with the user alice and one server. `config` follows `[servers.tracker]`; `top` precedes it. */
export function startGateway(t, backend, config = "", top = "") {
  return serve(t, `${top}\n[servers.tracker]\nurl = "${backend.url}"\n${config}`);
}

/** Apart from tables, TOML writes these values as JSON does. */
function toml(value) {
  if (Array.isArray(value)) return `[${value.map(toml).join(", ")}]`;
  return value.constructor === Object ? `{ ${pairs(value).join(", ")} }` : JSON.stringify(value);
}
const pairs = (table) => Object.entries(table).map(([key, value]) => `${key} = ${toml(value)}`);

/** Starts one gateway for several servers, each given as the keys of its `[servers.NAME]`. */
export async function startGatewayFor(t, servers, options) {
  const tables = Object.entries(servers).flatMap(([name, keys]) => [`[servers.${name}]`, ...pairs(keys)]);
  const gateway = await serve(t, tables.join("\n"), options);
  return { ...gateway, urlOf: (name) => `${gateway.origin}/${name}/mcp` };
}
