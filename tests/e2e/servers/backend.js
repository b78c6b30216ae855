// What the servers of both eras share: their tools, and a record of what reaches them.

import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { z } from "zod";
import { listen } from "../support/loopback.js";

export const say = (text) => ({ content: [{ type: "text", text }] });

export class Backend {
  /** The `headers`, `body` and parsed `message` of each request. */
  requests = [];
  #export = Promise.withResolvers();

  async listen(t, handle) {
    const server = createServer(async (request, response) => {
      const body = await text(request);
      const message = body ? JSON.parse(body) : undefined;
      this.requests.push({ url: request.url, headers: request.headers, body, message });
      await handle(request, response, message);
    });
    this.url = `http://127.0.0.1:${await listen(t, server)}/mcp`;
    return this;
  }

  /** The requests with this JSON-RPC method. */
  received(method) {
    return this.requests.filter(({ message }) => message?.method === method);
  }

  /** The names of the tools that were called, in order. */
  called() {
    return this.received("tools/call").map(({ message }) => message.params.name);
  }

  /** Lets `export` answer. Until then its stream stays open, having carried only progress. */
  finishExport() {
    this.#export.resolve();
  }

  /** `report(context, progress)` hides how each SDK sends a progress notification. */
  addTools(server, report) {
    const annotations = { readOnlyHint: true };
    server.registerTool("echo", { annotations, inputSchema: z.object({ text: z.string() }) }, ({ text }) => say(text));
    server.registerTool("export", { annotations }, async (context) => {
      for (const progress of [1, 2]) await report(context, progress);
      await this.#export.promise;
      return say("exported");
    });
    server.registerTool("delete_issue", {}, () => say("deleted"));
    return server;
  }
}
