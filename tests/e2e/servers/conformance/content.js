// The tools, prompts and resources that answer at once. The suite dictates their names.

import { setTimeout } from "node:timers/promises";
import { completable, fromJsonSchema, ResourceTemplate } from "@modelcontextprotocol/server";
import { z } from "zod";
import { say } from "../backend.js";

// The suite looks at types and never decodes the bytes.
const BYTES = Buffer.from("some bytes").toString("base64");
const text = (text) => ({ type: "text", text });
const image = { type: "image", mimeType: "image/png", data: BYTES };
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "Enclosed." } });
export const prompt = (...parts) => ({ messages: parts.map((content) => ({ role: "user", content })) });

const RESULTS = {
  test_simple_text: say("Plain words."),
  test_image_content: { content: [image] },
  test_audio_content: { content: [{ type: "audio", mimeType: "audio/wav", data: BYTES }] },
  test_embedded_resource: { content: [embedded("test://enclosed")] },
  test_multiple_content_types: { content: [text("Three kinds."), image, embedded("test://enclosed")] },
  test_error_handling: { ...say("It went wrong."), isError: true },
};

// Each keyword that the suite expects to survive a listing.
const RICH_SCHEMA = {
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object",
  $defs: { address: { $anchor: "addressDef", type: "object" } },
  properties: { address: { $ref: "#/$defs/address" }, floor: { type: "integer" }, box: { type: "string" } },
  allOf: [{ anyOf: [{ required: ["address"] }, { required: ["box"] }] }],
  if: { required: ["floor"] },
  then: { required: ["address"] },
  else: { required: ["box"] },
  additionalProperties: false,
};
const richSchema = fromJsonSchema(RICH_SCHEMA);
const regionSchema = fromJsonSchema({ type: "object", properties: { region: { type: "string", "x-mcp-header": "Region" } } });

/** The suite wants a description on everything. */
export function addTool(server, name, handler, inputSchema = z.object({})) {
  server.registerTool(name, { description: name, inputSchema }, handler);
}

/** The suite's client drops a notification that it reads together with the result. */
const inSteps = (step) =>
  async function (_, context) {
    for (const progress of [0, 50, 100]) {
      await step(context.mcpReq, progress, context);
      await setTimeout(50);
    }
    return say("Done.");
  };

export function addTools(server) {
  for (const [name, result] of Object.entries(RESULTS)) addTool(server, name, () => result);
  addTool(server, "json_schema_2020_12_tool", () => say("Noted."), richSchema);
  addTool(server, "locate", ({ region }) => say(`In ${region}.`), regionSchema);

  const log = (request, progress) => request.log("info", `At ${progress}.`);
  addTool(server, "test_tool_with_logging", inSteps(log));
  addTool(server, "test_logging_tool", (_, { mcpReq }) => log(mcpReq, 0).then(() => say("Done.")));
  function report({ notify, _meta: { progressToken } = {} }, progress) {
    if (progressToken === undefined) return;
    return notify({ method: "notifications/progress", params: { progressToken, progress, total: 100 } });
  }
  addTool(server, "test_tool_with_progress", inSteps(report));
  // Only a handshake session over HTTP has a stream that can be closed and resumed.
  addTool(server, "test_reconnection", inSteps((_, progress, context) => progress === 0 && context.http?.closeSSE?.()));
}

export function addPrompts(server) {
  const add = (name, shape, handler) =>
    server.registerPrompt(name, { description: name, argsSchema: shape && z.object(shape) }, handler);
  add("test_simple_prompt", undefined, () => prompt(text("Say something.")));
  add("test_prompt_with_image", undefined, () => prompt(image, text("Describe it.")));
  add("test_prompt_with_embedded_resource", { resourceUri: z.string() }, (args) => prompt(embedded(args.resourceUri)));
  const arg1 = completable(z.string(), (typed) => [`${typed}1`]);
  add("test_prompt_with_arguments", { arg1, arg2: z.string() }, (args) => prompt(text(`Compare ${args.arg1} with ${args.arg2}.`)));
}

export function addResources(server) {
  const add = (name, address, read) =>
    server.registerResource(name, address, { description: name }, (uri, variables) => ({
      contents: [{ uri: uri.href, mimeType: "text/plain", ...read(variables) }],
    }));
  add("text", "test://static-text", () => ({ text: "Plain words." }));
  add("binary", "test://static-binary", () => ({ mimeType: "image/png", blob: BYTES }));
  add("watched", "test://watched-resource", () => ({ text: "Unchanging." }));
  add("record", new ResourceTemplate("test://template/{id}/data", { list: undefined }), ({ id }) => ({ text: `Record ${id}.` }));
}
