// Servers and clients that misbehave. Each gets a clear end, others are served meanwhile, and nothing is left behind.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { describe, test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { eventually } from "../support/eventually.js";
import { startBackend } from "./backend.js";
import { expectStatus, launch, toolCall } from "./gateway.js";
import { IS_LONG, times, within } from "./plan.js";

const CROWD = IS_LONG ? 60 : 20;
const IMPATIENT = 'timeout = "2s", max_response = "256KiB"';

/** A gateway before a server `sick`, which has `keys`, and a healthy one. */
async function startPair(t, keys, sickServer) {
  const [backend, healthy] = [await startBackend(t), await startBackend(t)];
  const unhindered = 'limits = [{ tools = ["*"], rate = "1000000/min" }]';
  const gateway = await launch(t, [sickServer ?? backend.as("sick", keys), healthy.as(), unhindered].join("\n"));
  const browser = await gateway.signedIn();
  const [tokens, forHealthy] = [await browser.tokens("sick"), await browser.tokens()];
  const assertHealthyServes = () => times(4, async () => expectStatus(await gateway.call(forHealthy), 200));
  await assertHealthyServes();
  const before = await gateway.usage();
  return {
    gateway,
    backend,
    tokens,
    assertHealthyServes,
    call: (tool, args) => gateway.call(tokens, tool, { server: "sick", args }),
    open: (tool) => gateway.open("/sick/mcp", toolCall(tokens, tool)),
    /** A call as it is on the wire. */
    wire(tool, args) {
      const { headers, body } = toolCall(tokens, tool, args);
      const lines = Object.entries({ host: `127.0.0.1:${gateway.port}`, ...headers, "content-length": body.length });
      return `POST /sick/mcp HTTP/1.1\r\n${lines.map(([name, value]) => `${name}: ${value}\r\n`).join("")}\r\n${body}`;
    },
    /** A connection that sends `bytes`, and reads only when told to. */
    async dial(bytes) {
      const socket = connect(gateway.port, "127.0.0.1").on("error", () => {}).pause();
      t.after(() => socket.destroy());
      await once(socket, "connect");
      socket.write(bytes);
      return socket;
    },
    async assertNothingLeft(memory) {
      await eventually(() => assert.equal(backend.open.size, 0, "requests to the server are still open"));
      await eventually(() => gateway.assertUsageNear(before, memory));
      await assertHealthyServes();
    },
  };
}

/** The JSON-RPC error with which an answer or a stream ends. */
function assertEndsInError(answer, status, tool) {
  assert.equal(answer.status, status, `${tool}: ${answer.text.slice(0, 500)}`);
  const last = answer.json ?? JSON.parse([...answer.text.matchAll(/^data: ?(.*)$/gm)].at(-1)[1]);
  assert.deepEqual([last.id, typeof last.error?.message], [1, "string"], tool);
}

const closed = (socket) => new Promise((resolve) => (socket.closed ? resolve() : socket.on("close", resolve).resume()));

describe("servers", { concurrency: true }, () => {
  test("one that hangs, drips, dies or never stops gives an error", async (t) => {
    const { call, assertHealthyServes, assertNothingLeft } = await startPair(t, IMPATIENT);
    const statuses = {
      ...{ hang: 504, drip_head: 504, drip_json: 504 },
      ...{ reset: 502, not_http: 502, die_in_json: 502, endless_json: 502, endless_error: 502 },
      ...{ die_in_event: 200, endless_event: 200 },
    };
    const calls = Object.entries(statuses).map(([tool, status]) =>
      times(CROWD / 4, async () => assertEndsInError(await call(tool), status, tool)),
    );
    await Promise.all([...calls, assertHealthyServes()]);
    expectStatus(await call("echo"), 200);
    await assertNothingLeft();
  });

  test("calls that are stuck at one stop no others, and end there when their clients vanish", async (t) => {
    const { backend, call, open, assertHealthyServes, assertNothingLeft } = await startPair(t);
    const tools = ["hang", "drip_head", "drip_json", "quiet_stream", "drip_stream"];
    const requests = await times(CROWD * tools.length, (index) => open(tools[index % tools.length]));
    await eventually(() => assert.equal(backend.open.size, requests.length));
    await assertHealthyServes();
    expectStatus(await call("echo"), 200);
    requests.forEach(({ socket }, index) => (index % 2 ? socket.resetAndDestroy() : socket.destroy()));
    await assertNothingLeft();
  });

  for (const [tool, status] of Object.entries({ hang: 504, die: 502, endless_line: 504, freeze: 504 })) {
    test(`a program that is told to ${tool} gives an error, works again and is cleared away`, async (t) => {
      const source = await readFile(join(import.meta.dirname, "program.js"), "utf8");
      const command = JSON.stringify([process.execPath, "--input-type=module", "--eval", source]);
      const server = `servers.sick = { command = ${command}, era = "stateless", idle = "3s", timeout = "3s", max_response = "256KiB" }`;
      const { call, assertHealthyServes, assertNothingLeft } = await startPair(t, "", server);
      expectStatus(await call("echo"), 200);
      const [answer] = await Promise.all([call(tool), assertHealthyServes()]);
      assertEndsInError(answer, status, tool);
      await eventually(async () => expectStatus(await call("echo"), 200));
      await assertNothingLeft();
    });
  }
});

describe("clients", { concurrency: true }, () => {
  test("slow ones are served, and those that vanish halfway leave nothing", async (t) => {
    const { backend, dial, wire, open, assertHealthyServes, assertNothingLeft } = await startPair(t);
    const request = wire("echo", { text: "x".repeat(2000) });
    const halfway = await times(CROWD, (index) => dial(request.slice(0, ((index + 1) * request.length) / (CROWD + 1))));
    await assertHealthyServes();
    halfway.forEach((socket, index) => (index % 2 ? socket.resetAndDestroy() : socket.destroy()));

    const sender = await dial("");
    for (const piece of request.match(/.{1,100}/gs)) await setTimeout(20, sender.write(piece));
    assert.match(String(await within(25, "an answer", once(sender.resume(), "data"))), /^HTTP\/1.1 200/);
    assert.equal(backend.callsOf("echo"), 1);

    const [response] = await once(open("large"), "response");
    await setTimeout(500);
    assert.equal(JSON.parse(await text(response)).result.content[0].text.length, 12 << 20);
    await assertNothingLeft();
  });

  test("one that does not read holds an endless stream back, and then the server is let go", async (t) => {
    const { backend, dial, wire, assertHealthyServes, assertNothingLeft } = await startPair(t, IMPATIENT);
    const deaf = await times(3, () => dial(wire("endless_stream")));
    await eventually(() => assert.equal(backend.open.size, deaf.length));
    const sockets = [...backend.open].map(({ socket }) => socket);
    await assertHealthyServes();
    await assertNothingLeft();
    // The kernel's buffers take some megabytes.
    for (const { bytesWritten } of sockets) assert.ok(bytesWritten < 64 << 20, `${bytesWritten} bytes were taken`);
  });

  test("one that sends nothing, or never ends its head, is hung up on", async (t) => {
    const { dial, wire, assertHealthyServes, assertNothingLeft } = await startPair(t);
    const sockets = await times(CROWD, (index) => dial(wire("echo").slice(0, index)));
    await assertHealthyServes();
    await within(30, "the gateway hangs up", Promise.all(sockets.map(closed)));
    await assertNothingLeft();
  });

  if (!IS_LONG) return;
  const STALLS = {
    "never ends its body": (request) => request.slice(0, -1),
    "never ends a form": () => "POST /token HTTP/1.1\r\nhost: localhost\r\ncontent-length: 100\r\n\r\ngrant_type=",
    "never ends the head of its second request": (request) => request + request.slice(0, 30),
  };
  for (const [stall, bytesOf] of Object.entries(STALLS)) {
    test(`one that ${stall} is hung up on`, async (t) => {
      const { dial, wire, assertNothingLeft } = await startPair(t);
      const sockets = await times(CROWD, () => dial(bytesOf(wire("echo"))));
      await within(100, "the gateway hangs up", Promise.all(sockets.map(closed)));
      await assertNothingLeft();
    });
  }

  test("one that drips the head of its second request is hung up on", async (t) => {
    const { dial, wire } = await startPair(t);
    const socket = await dial(wire("echo"));
    await once(socket.resume(), "data");
    socket.write("GET /healthz HTTP/1.1\r\nx-slow: ");
    const timer = setInterval(() => socket.write("x"), 1000);
    await within(100, "the gateway hangs up", closed(socket)).finally(() => clearInterval(timer));
  });

  test("those that never read their answer are hung up on", async (t) => {
    const { backend, dial, wire, assertNothingLeft } = await startPair(t, 'timeout = "10s"');
    await times(16, () => dial(wire("endless_stream")));
    await times(2, () => dial(wire("large")));
    await eventually(() => assert.equal(backend.bodies.length, 18));
    await setTimeout(45_000);
    // The allocator keeps the room of the large answers for the next ones.
    await assertNothingLeft(96);
  });
});
