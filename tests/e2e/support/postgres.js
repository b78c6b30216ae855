// Debian's PostgreSQL, on loopback.

import { chown, mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { freePort } from "./loopback.js";
import { run, start } from "./process.js";

const VERSIONS = "/usr/lib/postgresql";
export const KEY = "a key of at least thirty-two characters";

/** The keys that put a gateway on the database at `url`. */
export const onDatabase = (url, key = KEY) => `database = "${url}"\nsecret_keys = ["${key}"]`;

/** PostgreSQL refuses to run as root. */
async function owner(t) {
  if (process.getuid() !== 0) return { uid: process.getuid(), gid: process.getgid() };
  const id = async (flag) => Number(await run(t, "id", [flag, "postgres"]));
  return { uid: await id("-u"), gid: await id("-g") };
}

/** With `tls`, a certificate and its key, it takes no plain connection over TCP. */
export async function startPostgres(t, tls) {
  const bin = join(VERSIONS, String(Math.max(...(await readdir(VERSIONS)))), "bin");
  const [{ uid, gid }, port] = [await owner(t), await freePort()];
  // Not a scratch directory, which only the test's own user may enter.
  const cwd = await mkdtemp(join(tmpdir(), "mcpgate-postgres-"));
  await chown(cwd, uid, gid);
  const options = { cwd, uid, gid, killSignal: "SIGQUIT" };
  await run(t, join(bin, "initdb"), ["-D", cwd, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync"], options);
  if (tls) {
    const hba = "local all all trust\nhostssl all all 127.0.0.1/32 trust\n";
    const files = { "server.crt": await readFile(tls.cert), "server.key": await readFile(tls.key), "pg_hba.conf": hba };
    for (const [name, content] of Object.entries(files)) {
      await writeFile(join(cwd, name), content, { mode: 0o600 });
      await chown(join(cwd, name), uid, gid);
    }
  }
  const flags = ["-D", cwd, "-h", "127.0.0.1", "-p", port, "-k", cwd, "-c", "fsync=off", "-c", `ssl=${Boolean(tls)}`];
  const server = start(t, join(bin, "postgres"), flags, options);
  t.after(() => rm(cwd, { recursive: true, force: true }));
  await server.logged(/ready to accept connections/);

  const psql = async (name, sql) =>
    (await run(t, join(bin, "psql"), ["-XAt", "-h", cwd, "-p", port, "-U", "postgres", "-d", name, "-c", sql])).trim();
  let count = 0;
  return {
    async createDatabase() {
      const name = `gateway${++count}`;
      await psql("postgres", `CREATE DATABASE ${name}`);
      return { url: `postgres://postgres@127.0.0.1:${port}/${name}`, query: (sql) => psql(name, sql) };
    },
  };
}
