// Waiting for what the gateway does in the background.

import { setTimeout } from "node:timers/promises";

// Far longer than anything takes. It is there so that a failure shows the assertion, not a timeout.
const PATIENCE_MS = 60_000;

/** Repeats an assertion until it holds. */
export async function eventually(assertion) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await assertion();
    } catch (error) {
      if (Date.now() > deadline) throw error;
      await setTimeout(100);
    }
  }
}
