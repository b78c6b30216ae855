// What asks the client something. In a handshake session the SDK sends each question as a request.

import { randomBytes } from "node:crypto";
import { CLIENT_CAPABILITIES_META_KEY, createRequestStateCodec, inputRequired, inputResponse } from "@modelcontextprotocol/server";
import { z } from "zod";
import { say } from "../backend.js";
import { addTool, prompt } from "./content.js";

/** Signs `requestState`, so that the server itself refuses a tampered one. */
export const stateCodec = createRequestStateCodec({ key: randomBytes(32) });

const string = { type: "string" };
export const form = (properties, message = "Please fill this in.") =>
  inputRequired.elicit({ message, requestedSchema: { type: "object", properties } });
const sample = (text) => inputRequired.createMessage({ messages: [{ role: "user", content: { type: "text", text } }], maxTokens: 100 });
export const NAME = form({ name: string });
const [CONFIRM, SAMPLE, ROOTS] = [form({ ok: { type: "boolean" } }), sample("Say something."), inputRequired.listRoots()];

const titled = [1, 2].map((number) => ({ const: `value${number}`, title: `Choice ${number}` }));
const ENUMS = form({
  untitledSingle: { ...string, enum: ["option1", "option2"] },
  titledSingle: { ...string, oneOf: titled },
  legacyEnum: { ...string, enum: ["opt1", "opt2"], enumNames: ["First", "Second"] },
  untitledMulti: { type: "array", items: { ...string, enum: ["option1", "option2"] } },
  titledMulti: { type: "array", items: { anyOf: titled } },
});
const DEFAULTS = form({
  name: { ...string, default: "John Doe" },
  age: { type: "integer", default: 30 },
  score: { type: "number", default: 95.5 },
  status: { ...string, enum: ["active", "inactive", "pending"], default: "active" },
  verified: { type: "boolean", default: true },
});

const answered = ({ inputResponses }, questions) =>
  Object.keys(questions).every((key) => inputResponse(inputResponses, key).kind !== "missing");

/** Repeats its questions until all are answered, and keeps no state. */
function ask(inputRequests, { mcpReq }, finish = say) {
  return answered(mcpReq, inputRequests) ? finish(JSON.stringify(mcpReq.inputResponses)) : inputRequired({ inputRequests });
}

/** Asks one set of questions after another. The state is the number of the set that was asked last. */
async function askInRounds(rounds, { mcpReq }) {
  const asked = mcpReq.requestState()?.round;
  const round = asked === undefined ? 0 : asked + Number(answered(mcpReq, rounds[asked]));
  if (round === rounds.length) return say(`state-ok ${JSON.stringify(mcpReq.inputResponses)}`);
  return inputRequired({ inputRequests: rounds[round], requestState: await stateCodec.mint({ round }) });
}

const QUESTIONS = {
  test_elicitation_sep1034_defaults: { defaults: DEFAULTS },
  test_elicitation_sep1330_enums: { enums: ENUMS },
  test_missing_capability: { sample: SAMPLE },
  test_streaming_elicitation: { user_name: NAME },
  test_input_required_result_elicitation: { user_name: NAME },
  test_input_required_result_sampling: { capital_question: SAMPLE },
  test_input_required_result_list_roots: { client_roots: ROOTS },
};
const ROUNDS = {
  test_input_required_result_request_state: [{ confirm: CONFIRM }],
  test_input_required_result_tampered_state: [{ confirm: CONFIRM }],
  test_input_required_result_multiple_inputs: [{ user_name: NAME, greeting: SAMPLE, client_roots: ROOTS }],
  test_input_required_result_multi_round: [{ step1: NAME }, { step2: form({ color: string }) }],
};

export function addQuestions(server) {
  for (const [name, questions] of Object.entries(QUESTIONS)) addTool(server, name, (_, context) => ask(questions, context));
  for (const [name, rounds] of Object.entries(ROUNDS)) addTool(server, name, (_, context) => askInRounds(rounds, context));

  const askModel = (args, context) => ask({ sample: sample(args.prompt) }, context);
  addTool(server, "test_sampling", askModel, z.object({ prompt: z.string() }));
  const askPerson = ({ message }, context) => ask({ account: form({ username: string, email: string }, message) }, context);
  addTool(server, "test_elicitation", askPerson, z.object({ message: z.string() }));

  addTool(server, "test_input_required_result_capabilities", (_, context) => {
    const { elicitation, sampling } = context.mcpReq.envelope?.[CLIENT_CAPABILITIES_META_KEY] ?? server.server.getClientCapabilities();
    return ask({ ...(elicitation && { user_name: NAME }), ...(sampling && { sample: SAMPLE }) }, context);
  });
  server.registerPrompt("test_input_required_result_prompt", { description: "Asks first." }, (context) =>
    ask({ user_context: form({ context: string }) }, context, (text) => prompt({ type: "text", text })),
  );
}
