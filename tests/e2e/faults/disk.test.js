// A store that takes no more writes.

import assert from "node:assert/strict";
import { mkdir, readFile, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { eventually } from "../support/eventually.js";
import { start } from "../support/process.js";
import { scratchDirectory } from "../support/scratch.js";
import { startBackend } from "./backend.js";
import { expectOAuthError, expectStatus, issued, launch, STORES } from "./gateway.js";

const SIZE = 8 << 20;
const QUOTA = 'limits = [{ tools = ["metered"], quota = "1000/day" }]';

/** A small file system at `disk`, which exists only for commands run through `wrapper`, and at `path`. */
async function mountDisk(t) {
  const cwd = scratchDirectory();
  await mkdir(join(cwd, "disk"));
  const holder = start(t, "unshare", ["-rm", "sh", "-c", `mount -t tmpfs -o size=${SIZE} tmpfs disk && echo ready && exec cat`], { cwd });
  await holder.printed(/ready/);
  const path = `/proc/${holder.child.pid}/cwd/disk`;
  return {
    cwd,
    path,
    wrapper: ["nsenter", `--target=${holder.child.pid}`, "--user", "--mount", "--preserve-credentials", "--wd"],
    fill: () => assert.rejects(writeFile(join(path, "ballast"), Buffer.alloc(SIZE)), { code: "ENOSPC" }),
    free: () => rm(join(path, "ballast")),
  };
}

/** Nothing is acknowledged that could not be stored, nothing is harmed by the attempt, and the trail catches up. */
async function assertOutlasts(gateway, backend, { fill, free }) {
  const browser = await gateway.signedIn();
  const [code, kept, revoked] = [await browser.code(), await browser.tokens(), await browser.tokens()];
  expectStatus(await gateway.revoke(revoked), 200);

  await fill();
  // SQLite reuses the room that its log already has.
  for (let count = 0; (await gateway.register()).status === 201; count++) assert.ok(count < 250, "the store never filled");
  let tokens = kept;
  for (let count = 0, answer; (answer = await gateway.refresh(tokens)).status === 200; tokens = answer.json) assert.ok(count++ < 250);
  expectOAuthError(await gateway.refresh(tokens), 503, "temporarily_unavailable");
  expectOAuthError(await gateway.redeem(code), 503, "temporarily_unavailable");
  expectOAuthError(await gateway.revoke(tokens), 503, "temporarily_unavailable");
  expectStatus(await gateway.browser().signIn(), 503);
  expectStatus(await gateway.call(tokens, "metered"), 503);
  assert.equal(backend.callsOf("metered"), 0);
  expectStatus(await gateway.call(revoked), 401);
  expectStatus(await gateway.call(tokens, "meanwhile"), 200);
  await eventually(() => assert.match(gateway.process.output.stderr, /cannot write the audit trail/));

  await free();
  await eventually(async () => (tokens = issued(await gateway.refresh(tokens))));
  issued(await gateway.redeem(code));
  expectStatus(await gateway.call(tokens, "metered"), 200);
  await eventually(async () => assert.equal((await gateway.trail("--tool", "meanwhile")).length, 1));

  await gateway.kill();
  await gateway.start();
  expectStatus(await gateway.call(issued(await gateway.refresh(tokens))), 200);
  expectStatus(await gateway.call(revoked), 401);
}

test("SQLite on a full disk", async (t) => {
  const [disk, backend] = [await mountDisk(t), await startBackend(t)];
  await assertOutlasts(await launch(t, `data_dir = "disk/data"\n${backend.as()}\n${QUOTA}`, disk), backend, disk);
});

test("PostgreSQL turned read-only, as hosted ones are on a full disk", async (t) => {
  const [{ keys, database }, backend] = [await STORES.PostgreSQL(t), await startBackend(t)];
  const gateway = await launch(t, `${keys}\n${backend.as()}\n${QUOTA}`);
  const setReadOnly = (value) => async () => {
    await database.query(`ALTER SYSTEM SET default_transaction_read_only = ${value}`);
    await database.query("SELECT pg_reload_conf()");
    await eventually(async () => assert.equal(await database.query("SHOW default_transaction_read_only"), value));
  };
  await assertOutlasts(gateway, backend, { fill: setReadOnly("on"), free: setReadOnly("off") });
});

test("`audit.output` on a full disk stops no call, and gets every event whole when there is room", async (t) => {
  const [disk, backend] = [await mountDisk(t), await startBackend(t)];
  const gateway = await launch(t, `audit.output = "disk/audit.jsonl"\n${backend.as()}`, disk);
  const tokens = await (await gateway.signedIn()).tokens();
  const output = () => readFile(join(disk.path, "audit.jsonl"), "utf8");
  await eventually(async () => assert.match(await output(), /authorization_code/));

  await disk.fill();
  const ids = [];
  while (ids.length < 40) ids.push(expectStatus(await gateway.call(tokens), 200).headers["x-request-id"]);
  await eventually(() => assert.match(gateway.process.output.stderr, /cannot write to `audit.output`/));
  await disk.free();
  await eventually(async () => assert.ok((await output()).includes(ids.at(-1))));
  const written = (await output()).trimEnd().split("\n").map((line) => JSON.parse(line).request_id);
  assert.deepEqual(ids.filter((id) => !written.includes(id)), []);
});
