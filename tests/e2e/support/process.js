// Child processes that end with the test that started them.

import { spawn } from "node:child_process";
import { once } from "node:events";

/** An interpreter that has requirements.txt installed. */
export const PYTHON = process.env.PYTHON ?? "python3";

/** Starts a program. `printed` waits for a pattern on its stdout, `logged` on its stderr; `exited` gives its exit code. */
export function start(t, command, args, options = {}) {
  const child = spawn(command, args, options);
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (text) => (output[name] += text));
  }
  const exited = once(child, "close").then(([code]) => code);
  const transcript = () => `${[command, ...args].join(" ")}\n${output.stdout}${output.stderr}`;
  t.after(() => stop(options.killSignal));

  /** Never fulfils. Raced against a wait, it turns a crash into a failure with the output. */
  const crashed = async () => {
    throw new Error(`exit ${await exited} from ${transcript()}`);
  };
  const awaitOn = (name) => async (pattern) => {
    while (!pattern.test(output[name])) await Promise.race([once(child[name], "data"), crashed()]);
    return output[name].match(pattern);
  };
  function stop(signal) {
    child.kill(signal);
    return exited;
  }
  return { child, exited, crashed, printed: awaitOn("stdout"), logged: awaitOn("stderr"), stop, transcript, output };
}

/** Runs a program to its end, fails unless it succeeds, and returns its stdout. */
export async function run(t, command, args, { input, ...options } = {}) {
  const program = start(t, command, args, options);
  program.child.stdin.end(input);
  if ((await program.exited) !== 0) await program.crashed();
  return program.output.stdout;
}
