// server-filesystem, given the directory that also holds the gateway's config and data.

import assert from "node:assert/strict";
import { copyFile, mkdir, readdir, readFile, realpath, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { test } from "node:test";
import { pathToFileURL } from "node:url";
import { typescript1 } from "./clients/typescript.js";
import { filesystem } from "./servers/programs.js";
import { eventually } from "./support/eventually.js";
import { startGatewayFor } from "./support/gateway.js";
import { connect, SDKS } from "./support/matrix.js";
import { Person } from "./support/person.js";
import { scratchDirectory } from "./support/scratch.js";

test("server-filesystem above the data directory", async (t) => {
  const [top, elsewhere] = [await realpath(scratchDirectory()), await realpath(scratchDirectory())];
  const [cwd, notes] = [join(top, "gateway"), join(top, "notes")];
  for (const directory of [cwd, notes]) await mkdir(directory);
  const [outside, beside] = [join(elsewhere, "outside.txt"), join(cwd, "beside.txt")];
  for (const file of [outside, beside, join(notes, "old.txt")]) await writeFile(file, "Written before");
  const roots = [{ uri: pathToFileURL(elsewhere).href }];

  const servers = { files: filesystem(top), rooted: { ...filesystem(top), roots: true } };
  const [gateway, person] = [await startGatewayFor(t, servers, { cwd }), new Person()];
  const [config, data] = [join(cwd, "mcpgate.toml"), join(cwd, "mcpgate-data")];
  const stored = (await readdir(data, { withFileTypes: true })).filter((entry) => entry.isFile()).map(({ name }) => name);
  for (const kind of [/key/, /\.db$/]) assert.ok(stored.some((name) => kind.test(name)), `${kind} in ${stored}`);

  for (const sdk of SDKS) {
    await t.test(sdk.name, async (t) => {
      const client = await connect(t, sdk, { url: gateway.urlOf("files"), person, roots });
      const read = (path) => client.callTool("read_text_file", { path });

      await t.test("reads and writes ordinary files", async () => {
        assert.equal(await read(join(notes, "old.txt")), "Written before");
        const path = join(notes, `${sdk.name}.txt`);
        await client.callTool("write_file", { path, content: "Written through" });
        assert.equal(await readFile(path, "utf8"), "Written through");
      });

      await t.test("cannot read the key, the database or the config", async () => {
        for (const path of [config, ...stored.map((name) => join(data, name))]) {
          await assert.rejects(read(path), /EACCES|ENOENT/, path);
        }
      });

      await t.test("cannot change the config", async () => {
        const before = await readFile(config, "utf8");
        await assert.rejects(client.callTool("write_file", { path: config, content: "" }), /EACCES|EROFS/);
        assert.equal(await readFile(config, "utf8"), before);
      });

      await t.test("can neither read nor replace a config that has just been saved by a rename", async () => {
        await copyFile(config, `${config}.new`);
        await rename(`${config}.new`, config);
        await assert.rejects(read(config), /EACCES|ENOENT/);
        await assert.rejects(client.callTool("write_file", { path: config, content: "" }), /EACCES|EROFS/);
      });

      await t.test("reads what lay beside the config at its start, and adds nothing there", async () => {
        assert.equal(await read(beside), "Written before");
        await assert.rejects(client.callTool("write_file", { path: join(cwd, "new.txt"), content: "" }), /EACCES|EROFS/);
      });

      // Last, so that the server has long had the chance to ask for them.
      await t.test("keeps its directories although the client has roots", async () => {
        assert.equal(await client.callTool("list_allowed_directories"), `Allowed directories:\n${top}`);
        await assert.rejects(read(outside), /outside allowed directories/);
      });
    });
  }

  // The server asks once, outside any call, which only a handshake session can carry.
  await t.test("takes a client's roots with `roots = true`", async (t) => {
    const client = await connect(t, typescript1, { url: gateway.urlOf("rooted"), person, roots });
    await eventually(async () => assert.equal(await client.callTool("list_allowed_directories"), `Allowed directories:\n${elsewhere}`));
    assert.equal(await client.callTool("read_text_file", { path: outside }), "Written before");
  });
});
