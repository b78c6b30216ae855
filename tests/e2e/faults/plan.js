// How much to try, and the seed. `FAULTS=long` is the long run; `FAULTS_SEED` picks other moments and inputs.

import { createHash } from "node:crypto";

export const IS_LONG = process.env.FAULTS === "long";
export const SEED = process.env.FAULTS_SEED ?? "1";

/** The same choices for the same seed and `purpose`. */
export function seeded(purpose) {
  let count = 0;
  const below = (bound) => createHash("sha256").update(`${SEED} ${purpose} ${count++}`).digest().readUInt32BE() % bound;
  return { below, pick: (items) => items[below(items.length)], chance: (percent) => below(100) < percent };
}

export const times = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)));

/** Does `count` things, `width` at a time. */
export async function inLanes(count, width, make) {
  const results = [];
  let next = 0;
  await times(width, async () => {
    for (let index; (index = next++) < count; ) results[index] = await make(index);
  });
  return results;
}

/** Fails with `what` if `promise` takes longer. */
export function within(seconds, what, promise) {
  let timer;
  const late = new Promise((_, reject) => (timer = setTimeout(reject, seconds * 1000, new Error(`over ${seconds} s: ${what}`))));
  return Promise.race([promise, late]).finally(() => clearTimeout(timer));
}
