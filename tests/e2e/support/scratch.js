// Throwaway directories.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

// Removed at exit rather than after each test, so that no program is still writing there.
const root = mkdtempSync(join(tmpdir(), "mcpgate-e2e-"));
process.on("exit", () => rmSync(root, { recursive: true, force: true }));

export const scratchDirectory = () => mkdtempSync(join(root, "dir-"));
