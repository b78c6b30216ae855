// Runs the MCP project's conformance suite, and reads what it found.

import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { start } from "./process.js";
import { scratchDirectory } from "./scratch.js";

const SUITE = join(import.meta.dirname, "../node_modules/.bin/conformance");

/** Starts the suite. After its exit, `results` maps each scenario's name to its checks. */
export function startSuite(t, args) {
  const directory = scratchDirectory();
  const suite = start(t, process.execPath, [SUITE, ...args, `--output-dir=${directory}`]);
  async function results() {
    await suite.exited;
    const scenarios = new Map();
    for (const entry of await readdir(directory)) {
      // The suite puts its mode before a scenario's name, and the time after it.
      const name = entry.replace(/^server-|-\d{4}-\d\d-\d\dT.*$/g, "");
      scenarios.set(name, JSON.parse(await readFile(join(directory, entry, "checks.json"), "utf8")));
    }
    return scenarios;
  }
  return { ...suite, results };
}
