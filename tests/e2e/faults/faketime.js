// A wall clock that a test sets, for the programs that it starts. The monotonic clock goes on.

import { rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { run } from "../support/process.js";
import { scratchDirectory } from "../support/scratch.js";

/** `set` takes libfaketime's notation: "+60" is an offset, and "2030-01-01 12:00:00" stands still, in UTC. */
export async function fakeClock(t) {
  const [library] = (await run(t, "dpkg", ["-L", "libfaketime"])).match(/^.*libfaketimeMT\.so\.1$/m);
  const file = join(scratchDirectory(), "clock");
  return {
    env: { LD_PRELOAD: library, FAKETIME_TIMESTAMP_FILE: file, FAKETIME_NO_CACHE: "1", FAKETIME_DONT_FAKE_MONOTONIC: "1", TZ: "UTC" },
    async set(time) {
      await writeFile(`${file}.new`, `${time}\n`);
      await rename(`${file}.new`, file);
    },
  };
}
