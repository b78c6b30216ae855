// The tools for the scenarios of the tasks extension, which only 2026-07-28 has.

import { setTimeout } from "node:timers/promises";
import { acceptedContent, inputRequired } from "@modelcontextprotocol/server";
import { declaresTasksExtension, InMemoryTaskStore, TasksExtension } from "@modelcontextprotocol/server/ext/tasks";
import { z } from "zod";
import { say } from "../backend.js";
import { addTool } from "./content.js";
import { form, NAME } from "./questions.js";

const store = new InMemoryTaskStore();
export const tasks = new TasksExtension(store, { defaultPollIntervalMs: 50 });

/** Answers with a task, and settles it with what `work` gives or throws. */
async function inBackground(context, work) {
  const created = await tasks.create(context);
  const task = store.handle(created.taskId);
  work(task).then(task.complete, ({ message }) => task.fail({ code: -32603, message }));
  return created;
}

async function compute(seconds, signal) {
  await setTimeout(seconds * 1000, undefined, { signal, ref: false });
  return say("Computed.");
}

const asking = (questions) => async (task) => say(JSON.stringify(await task.requireInput(questions)));
const JOBS = {
  failing_job: async () => ({ ...say("It went wrong."), isError: true }),
  protocol_error_job: () => Promise.reject(new Error("It broke.")),
  confirm_delete: asking({ confirm: form({ confirm: { type: "boolean" } }) }),
  multi_input: asking({ first: NAME, second: NAME }),
};

export function addTasks(server) {
  addTool(server, "greet", ({ name }) => say(`Hello, ${name}!`), z.object({ name: z.string() }));
  for (const [name, job] of Object.entries(JOBS)) addTool(server, name, (_, context) => inBackground(context, job));

  // Without a task it does not wait: the suite asks for a minute where it means to cancel.
  const slowCompute = ({ seconds }, context) =>
    declaresTasksExtension(context) ? inBackground(context, ({ signal }) => compute(seconds, signal)) : compute(0);
  addTool(server, "slow_compute", slowCompute, z.object({ seconds: z.number() }));
  addTool(server, "test_tool_with_task", (_, context) => {
    const answer = acceptedContent(context.mcpReq.inputResponses, "user_name");
    if (!answer) return inputRequired({ inputRequests: { user_name: NAME } });
    return inBackground(context, async () => say(`Hello, ${answer.name}!`));
  });
}
