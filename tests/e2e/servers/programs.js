// The servers that are programs of their own, as the keys of a `[servers.NAME]`.

import { join, resolve } from "node:path";
import { PYTHON, start } from "../support/process.js";

const here = (path) => join(import.meta.dirname, path);
const official = (name) => here(`../node_modules/@modelcontextprotocol/server-${name}/dist/index.js`);
const RUST_SDK = resolve(process.env.RUST_SDK_SERVER ?? here("../../../target/debug/examples/rust_sdk"));

/** Starts a program that prints where it listens. */
async function listening(t, [command, ...args], path = "") {
  const [address] = await start(t, command, args).printed(/http:\/\/127\.0\.0\.1:\S+(?=\n)/);
  return { url: address + path };
}

/** For a program that takes its transport as an argument. */
const byArgument = (...command) => ({
  stdio: () => ({ command: [...command, "stdio"] }),
  http: (t) => listening(t, [...command, "http"]),
});

const onLoopback = (name, ...args) => [process.execPath, "--import", here("loopback-only.js"), official(name), ...args];
export const everything = {
  stdio: () => ({ command: [process.execPath, official("everything"), "stdio"] }),
  sse: (t) => listening(t, onLoopback("everything", "sse"), "/sse"),
  http: (t) => listening(t, onLoopback("everything", "streamableHttp"), "/mcp"),
};
export const memory = { command: [process.execPath, official("memory")] };
export const filesystem = (directory) => ({ command: [process.execPath, official("filesystem"), directory] });
export const basicApp = {
  stdio: () => ({ command: [process.execPath, official("basic-vanillajs"), "--stdio"] }),
  http: (t) => listening(t, onLoopback("basic-vanillajs"), "/mcp"),
};

export const statelessPython = byArgument(PYTHON, here("stateless_only.py"));
export const statelessRust = byArgument(RUST_SDK);
export const handshakeOnly = byArgument(process.execPath, here("handshake-only.js"));
export const fixture = (era) => ({ command: [process.execPath, here("conformance/stdio.js"), era] });

/** Starts a server on each of its transports, and gives each the transport's name. */
export async function onEachTransport(t, server) {
  return Object.fromEntries(await Promise.all(Object.entries(server).map(async ([name, keys]) => [name, await keys(t)])));
}
