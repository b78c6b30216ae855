// `mcpgate doctor` and `check` against set-ups that are broken as real ones are, each beside a sound one.

import assert from "node:assert/strict";
import { readFile, writeFile } from "node:fs/promises";
import { createServer } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { everything } from "./servers/programs.js";
import { startProtected } from "./servers/protected.js";
import { stateless } from "./servers/stateless.js";
import { certifyLoopback } from "./support/certificates.js";
import { configure } from "./support/gateway.js";
import { freePort, listen } from "./support/loopback.js";
import { startNginx } from "./support/nginx.js";
import { startProvider } from "./support/provider.js";
import { startRedis } from "./support/redis.js";

/** Serves a config at `origin`, directly or for an nginx that `proxy` starts there. `config` follows `[servers.tracker]`. */
async function start(t, { top = "", config = "", scheme = "http", isProxied = false } = {}) {
  const [backend, port] = [await stateless.start(t), await freePort()];
  const inner = isProxied ? await freePort() : port;
  const origin = `${scheme}://127.0.0.1:${port}`;
  const text = `public_url = "${origin}"\n${top}\n[servers.tracker]\nurl = "${backend.url}"\n${config}`;
  const gateway = await configure(t, text);
  await gateway.serveOn(inner);
  return {
    origin,
    port: inner,
    backend,
    proxy: (t, changes, upstream = inner) => startNginx(t, port, [upstream], changes),
    doctor: () => gateway.command("doctor"),
    /** Runs a command with a copy of the config that has one mistake, so that the gateway stays as it is. */
    async with(right, wrong, ...args) {
      assert.ok(text.includes(right), `${right} in ${text}`);
      await writeFile(join(gateway.cwd, "mistaken.toml"), text.replace(right, wrong));
      return gateway.command(...args, "--config", "mistaken.toml");
    },
  };
}

function assertPasses({ code, stdout, stderr }, ...findings) {
  assert.equal(code, 0, stdout + stderr);
  assert.match(stdout, /Nothing failed\.\n$/);
  for (const finding of findings) assert.match(stdout, finding);
}

/** It must name this fault with its fix, and blame nothing else. */
function assertNames({ code, stdout, stderr }, cause, fix) {
  assert.equal(code, 1, stdout + stderr);
  const failures = [...stdout.matchAll(/^FAILED +(.*)\n +Fix: (.*)$/gm)];
  assert.ok(failures.length > 0, stdout + stderr);
  for (const failure of failures) {
    assert.match(failure[1], cause);
    assert.match(failure[2], fix);
  }
}

/** The port of something that has broken down: it hangs up on everyone. */
const startWreck = (t) => listen(t, createServer().on("connection", (socket) => socket.destroy()));

const BROKEN_PROXIES = {
  "changes Host, as it does by default": [{ host: "$proxy_host" }, /changes the Host header/, /proxy_set_header Host/],
  "compresses streams": [{ location: "gzip on; gzip_types text/event-stream;" }, /compresses streams/, /gzip off/],
  "strips WWW-Authenticate": [{ location: "proxy_hide_header WWW-Authenticate;" }, /no WWW-Authenticate header/, /pass it on/],
  "asks for a password of its own": [
    { location: 'auth_basic "Staff"; auth_basic_user_file /dev/null;' },
    /sign-in of its own|is answered 401/,
    /past it|no sign-in/,
  ],
  "answers /.well-known with a web page": [
    { server: 'location /.well-known/ { default_type text/html; return 200 "<h1>Welcome</h1>"; }' },
    /\/\.well-known\/oauth-\S+ is answered with something other than JSON/,
    /Send all of \/\.well-known\//,
  ],
  "denies paths that begin with a dot": [{ server: "location ~ /\\. { deny all; }" }, /\/\.well-known\/\S+ is answered 403/, /every path/],
  "does not pass /token on": [{ server: "location = /token { return 404; }" }, /\/token is answered 404/, /every path/],
  "redirects to a trailing slash": [
    { server: "location /tracker/mcp/ { proxy_pass http://mcpgate; }" },
    /\/tracker\/mcp is redirected to \S+\/tracker\/mcp\/$/,
    /pass it on as it is/,
  ],
  "drops headers": [
    { location: 'proxy_set_header Authorization ""; proxy_set_header Mcp-Session-Id "";' },
    /drops these headers: authorization, mcp-session-id$/,
    /pass Authorization/,
  ],
};

test("behind nginx", async (t) => {
  const gateway = await start(t, { isProxied: true });

  await t.test("that is sound, nothing fails or warns", async (t) => {
    await gateway.proxy(t, { location: "client_max_body_size 8m;" });
    const report = await gateway.doctor();
    assertPasses(report, /^ok +the way to \/tracker\/mcp/m, /^ok +server tracker: speaks 2026-07-28 .* 4 tools/m);
    assert.doesNotMatch(report.stdout, /^warning/m);
    assert.deepEqual(gateway.backend.called(), []);
  });

  await t.test("with its defaults, a small body limit and an untrusted proxy only warn", async (t) => {
    await gateway.proxy(t, { version: "1.0", buffering: "on", location: "proxy_set_header X-Forwarded-For $remote_addr;" });
    assertPasses(await gateway.doctor(), /^warning.*2 MiB\n.*client_max_body_size/m, /^warning.*\n.*"127\.0\.0\.1" to `trusted_proxies`/m);
  });

  for (const [name, [changes, cause, fix]] of Object.entries(BROKEN_PROXIES)) {
    await t.test(`that ${name}`, async (t) => {
      await gateway.proxy(t, changes);
      assertNames(await gateway.doctor(), cause, fix);
    });
  }

  // The inner one swallows X-Accel-Buffering, and answers the outer one's HTTP/1.0 without chunks.
  await t.test("that buffers the streams of another", async (t) => {
    const port = await freePort();
    await startNginx(t, port, [gateway.port]);
    await gateway.proxy(t, { version: "1.0", buffering: "on" }, port);
    assertNames(await gateway.doctor(), /buffers streams/, /proxy_buffering off/);
  });

  await t.test("that leads around the gateway, to the server", async (t) => {
    const open = await listen(t, createServer((_, response) => response.end('{"jsonrpc":"2.0","id":1,"result":{}}')));
    await gateway.proxy(t, { server: `location = /tracker/mcp { proxy_pass http://127.0.0.1:${open}/mcp; }` });
    assertNames(await gateway.doctor(), /a request without a token is answered/, /Send this path to mcpgate/);
  });

  await t.test("whose gateway is down", async (t) => {
    await gateway.proxy(t, {}, await startWreck(t));
    assertNames(await gateway.doctor(), /a proxy answers 502/, /Start mcpgate/);
  });
});

test("at an https address", async (t) => {
  const [ours, foreign] = [await certifyLoopback(t), await certifyLoopback(t)];
  const gateway = await start(t, { scheme: "https", isProxied: true, config: `[outbound]\nca_file = "${ours.ca}"` });

  await t.test("a trusted certificate passes", async (t) => {
    await gateway.proxy(t, { tls: ours });
    assertPasses(await gateway.doctor(), /^ok +the way to/m);
  });

  await t.test("a certificate from an unknown authority", async (t) => {
    await gateway.proxy(t, { tls: foreign });
    assertNames(await gateway.with(`ca_file = "${ours.ca}"`, "", "doctor"), /certificate/, /whole chain.*`outbound\.ca_file`/);
  });

  await t.test("a certificate for another name", async (t) => {
    await gateway.proxy(t, { tls: ours });
    const report = await gateway.with("https://127.0.0.1", "https://localhost", "doctor");
    assertNames(report, /not valid for name "localhost"/, /Get a certificate for the host/);
  });

  await t.test("a port that speaks plain HTTP", async (t) => {
    await gateway.proxy(t);
    assertNames(await gateway.doctor(), /^https:/, /speaks plain HTTP/);
  });
});

test("with a provider", async (t) => {
  const provider = await startProvider(t, "acme");
  const gateway = await start(t, { config: provider.config });

  await t.test("that is down", async () => assertNames(await gateway.doctor(), /^provider acme: .*503/, /reach it/));
  provider.register(gateway);

  await t.test("that knows the gateway, nothing fails", async () => {
    assertPasses(await gateway.doctor(), new RegExp(`^ok +provider acme: .*${gateway.origin}/signin/acme/callback$`, "m"));
  });

  await t.test("whose issuer differs by a slash", async () => {
    const report = await gateway.with(provider.issuer, `${provider.issuer}/`, "doctor");
    assertNames(report, /^provider acme/, /`issuer` to exactly/);
    for (const end of ["/", "[^/\\d]"]) assert.match(report.stdout, new RegExp(`${provider.issuer}${end}(?!\\.well-known)`));
  });

  await t.test("that has another secret, or no such client", async () => {
    for (const key of ["client_secret", "client_id"]) {
      const report = await gateway.with(`${key} = "`, `${key} = "not `, "doctor");
      assertNames(report, /^provider acme: .*invalid_client/, /`client_id` and `client_secret`/);
    }
  });

  await t.test("that publishes no key, or only one for encryption", async () => {
    const { keys } = await (await fetch(`${provider.issuer}/jwks`)).json();
    for (const published of [{}, { keys: [{ ...keys[0], use: "enc", alg: "RSA-OAEP" }] }]) {
      provider.publish("/jwks", published);
      assertNames(await gateway.doctor(), /has no key that can check an ID token/, /signing key/);
    }
  });
});

test("with a server", async (t) => {
  const gateway = await start(t);
  const doctorWith = (keys) => gateway.with(`url = "${gateway.backend.url}"`, keys, "doctor");
  const guarded = await startProtected(t);
  guarded.accounts.accessTokens.set("good", { resource: new URL(guarded.url), scopes: [], expiresAt: Date.now() / 1000 + 3600 });
  const withToken = (token) => `url = "${guarded.url}"\nauth = { type = "bearer", token = "${token}" }`;

  await t.test("that takes our credential, or a program that starts, nothing fails", async () => {
    assertPasses(await doctorWith(withToken("good")), /^ok +server tracker: .*handshake.* 1 tool$/m);
    assertPasses(await doctorWith(`command = ${JSON.stringify(everything.stdio().command)}`), /^ok +server tracker: .* tools$/m);
  });

  await t.test("that refuses our credential", async () => {
    assertNames(await doctorWith(withToken("stale")), /^server tracker: .*401.*`auth`/, /\[servers\.tracker\]/);
  });

  await t.test("that refuses the Host that it is sent", async () => {
    const report = await doctorWith(`${withToken("good")}\nheaders = { Host = "mcp:8000" }`);
    assertNames(report, /^server tracker: .*403.*`Host`/, /\[servers\.tracker\]/);
  });

  await t.test("whose `url` lacks its path", async () => {
    assertNames(await doctorWith(`url = "${new URL(guarded.url).origin}"`), /^server tracker: .*404/, /ends in \/mcp/);
  });

  await t.test("that redirects", async (t) => {
    const moved = await listen(t, createServer((_, response) => response.writeHead(307, { location: gateway.backend.url }).end()));
    assertNames(await doctorWith(`url = "http://127.0.0.1:${moved}/mcp"`), /307.*set `url`/, /\[servers\.tracker\]/);
  });

  await t.test("that is down", async (t) => {
    assertNames(await doctorWith(`url = "http://127.0.0.1:${await startWreck(t)}/mcp"`), /^server tracker/, /Start the server/);
  });

  await t.test("whose program dies at its start", async () => {
    const command = [process.execPath, "-e", "console.error('TRACKER_KEY is not set'); process.exit(3)"];
    assertNames(await doctorWith(`command = ${JSON.stringify(command)}`), /^server tracker: .*TRACKER_KEY is not set/, /`command` by hand/);
  });
});

test("with Redis", async (t) => {
  const redis = await startRedis(t, { flags: ["--requirepass", "right"] });
  const gateway = await start(t, { top: `redis = "redis://:right@127.0.0.1:${redis.port}"` });
  assertPasses(await gateway.doctor(), /^ok +Redis/m);
  assertNames(await gateway.with(":right@", ":wrong@", "doctor"), /^Redis: .*(password|auth)/i, /`redis`/);
  assertNames(await gateway.with(`1:${redis.port}"`, `1:${await startWreck(t)}"`, "doctor"), /^Redis/, /Start it/);
});

test("`check` names the line of a mistake that needs no network to see", async (t) => {
  const gateway = await configure(t, 'public_url = "https://mcp.example.com"\n[servers.tracker]\ncommand = ["cat"]\n', { users: [] });
  assert.equal((await gateway.command("check")).code, 0);
  const file = join(gateway.cwd, "mcpgate.toml");
  const sound = await readFile(file, "utf8");
  const google = '[providers.g]\nissuer = "https://accounts.google.com"\nclient_id = "x"\nallow = ["*"]';
  for (const [mistaken, message] of [
    [sound.replace("https:", "http:"), /toml:1\b.*https/s],
    [sound.replace(".com", ".com/gateway"), /toml:1\b.*path/s],
    [`${sound}${google}\ntype = "oidc"`, /toml:4\b.*`type = "google"`/s],
    [`${sound}[servers.b]\nurl = "https://b.example.com/mcp"\nauth = { type = "oauth", client_id = "x", client_secret = "y" }`, /`issuer`/],
  ]) {
    await writeFile(file, mistaken);
    const { code, stderr } = await gateway.command("check");
    assert.equal(code, 1, mistaken);
    assert.match(stderr, message);
  }
});
