// The conformance fixture over Streamable HTTP.

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import * as sdk from "@modelcontextprotocol/server";
import { listen } from "../../support/loopback.js";
import { newServer } from "./server.js";

/** Lets a client resume a stream. An event's id is its place in the list. */
function newEventStore() {
  const events = [];
  return {
    storeEvent: async (stream, message) => String(events.push({ stream, message }) - 1),
    async replayEventsAfter(last, { send }) {
      const { stream } = events[last];
      for (const [id, event] of events.entries()) {
        if (id > Number(last) && event.stream === stream) await send(String(id), event.message);
      }
      return stream;
    },
  };
}

function withSessions(t) {
  const sessions = new Map();
  // A question that the suite left open has a timer, which would keep the test's process alive.
  t.after(() => Promise.all([...sessions.values()].map((transport) => transport.close())));
  async function newTransport() {
    const transport = new sdk.WebStandardStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => sessions.set(id, transport),
      onsessionclosed: (id) => sessions.delete(id),
      eventStore: newEventStore(),
      retryInterval: 100,
    });
    await newServer({ era: "legacy" }).connect(transport);
    return transport;
  }
  return async (request) => {
    const id = request.headers.get("mcp-session-id");
    const transport = id ? sessions.get(id) : await newTransport();
    return transport?.handleRequest(request) ?? new Response(null, { status: 404 });
  };
}

/** Starts it for `era`, which is "handshake", "stateless" or "both", and returns its URL. */
export async function startFixture(t, era) {
  const handshake = withSessions(t);
  const stateless = sdk.createMcpHandler((context) => newServer(context, stateless.notify), { legacy: "reject" });
  async function fetch(request) {
    const refusal =
      sdk.hostHeaderValidationResponse(request, sdk.localhostAllowedHostnames()) ??
      sdk.originValidationResponse(request, sdk.localhostAllowedOrigins());
    if (refusal) return refusal;
    const inSession = era === "both" ? await sdk.isLegacyRequest(request) : era === "handshake";
    return inSession ? handshake(request) : stateless.fetch(request);
  }
  return `http://127.0.0.1:${await listen(t, createServer(toNodeHandler({ fetch })))}/mcp`;
}
