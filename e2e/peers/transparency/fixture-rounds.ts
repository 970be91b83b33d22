// The part of the conformance fixture whose calls take several requests: input rounds and tasks.
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import {
  acceptedContent,
  type CallToolResult,
  CLIENT_CAPABILITIES_META_KEY,
  createRequestStateCodec,
  type InputRequests,
  inputRequired,
  type McpServer,
  type ServerContext,
} from "@modelcontextprotocol/server";
import {
  declaresTasksExtension,
  InMemoryTaskStore,
  type TaskHandle,
  TasksExtension,
} from "@modelcontextprotocol/server/ext/tasks";
import { z } from "zod";

const codec = createRequestStateCodec<number>({ key: randomBytes(32) });
const store = new InMemoryTaskStore();
const tasks = new TasksExtension(store, { defaultPollIntervalMs: 100 });

export const options = () => ({ requestState: { verify: codec.verify }, extensions: [tasks] });

export function text(value: string): CallToolResult {
  return { content: [{ type: "text", text: value }] };
}

const ask = (
  field: string,
  schema: { type: "string" } | { type: "boolean" } = { type: "string" },
) =>
  inputRequired.elicit({
    message: `Your ${field}?`,
    requestedSchema: { type: "object", properties: { [field]: schema } },
  });
const confirm = ask("ok", { type: "boolean" });
const sample = inputRequired.createMessage({
  messages: [{ role: "user", content: { type: "text", text: "Name a city." } }],
  maxTokens: 100,
});
const roots = inputRequired.listRoots();

/** For each tool, what it asks in each round. */
const ROUNDS: Record<string, InputRequests[]> = {
  test_input_required_result_elicitation: [{ user_name: ask("name") }],
  test_input_required_result_sampling: [{ capital_question: sample }],
  test_input_required_result_list_roots: [{ client_roots: roots }],
  test_input_required_result_request_state: [{ confirm }],
  test_input_required_result_tampered_state: [{ confirm }],
  test_input_required_result_multi_round: [{ step1: ask("name") }, { step2: ask("color") }],
  test_input_required_result_multiple_inputs: [
    { user_name: ask("name"), greeting: sample, client_roots: roots },
  ],
  test_missing_capability: [{ answer: sample }],
  test_streaming_elicitation: [{ answer: ask("name") }],
};

async function converse(rounds: InputRequests[], { mcpReq }: ServerContext) {
  const answers = mcpReq.inputResponses ?? {};
  let round = mcpReq.requestState<number>() ?? 0;
  if (Object.keys(rounds[round]).every((key) => key in answers)) round++;
  return round === rounds.length
    ? text(`state-ok: ${JSON.stringify(answers)}`)
    : inputRequired({ inputRequests: rounds[round], requestState: await codec.mint(round) });
}

export function addRounds(server: McpServer): void {
  const description = "Asks for input";
  for (const [name, rounds] of Object.entries(ROUNDS)) {
    server.registerTool(name, { description }, (context) => converse(rounds, context));
  }
  server.registerTool("test_input_required_result_capabilities", { description }, (context) => {
    const envelope: Record<string, { sampling?: object }> = context.mcpReq.envelope ?? {};
    const answer = envelope[CLIENT_CAPABILITIES_META_KEY]?.sampling ? sample : ask("name");
    return converse([{ answer }], context);
  });
  server.registerPrompt("test_input_required_result_prompt", { description }, ({ mcpReq }) => {
    const answer = acceptedContent(mcpReq.inputResponses, "user_context");
    return answer
      ? { messages: [{ role: "user", content: { type: "text", text: `${answer.context}` } }] }
      : inputRequired({ inputRequests: { user_context: ask("context") } });
  });
}

async function inTask(context: ServerContext, work: (task: TaskHandle) => Promise<CallToolResult>) {
  const created = await tasks.create(context);
  const task = store.handle(created.taskId);
  work(task).then(
    (result) => task.complete(result),
    (error) => task.fail({ code: -32603, message: String(error) }),
  );
  return created;
}

export function addTasks(server: McpServer): void {
  const description = "Runs as a task";
  const answers = (requests: InputRequests) => async (task: TaskHandle) =>
    text(JSON.stringify(await task.requireInput(requests)));
  const jobs: Record<string, (task: TaskHandle) => Promise<CallToolResult>> = {
    failing_job: () => sleep(100, { ...text("The job failed."), isError: true }),
    protocol_error_job: () => Promise.reject(new Error("The job crashed.")),
    confirm_delete: answers({ confirm }),
    multi_input: answers({ name: ask("name"), confirm }),
  };
  for (const [name, work] of Object.entries(jobs)) {
    server.registerTool(name, { description }, (context) => inTask(context, work));
  }
  server.registerTool(
    "greet",
    { description: "Never runs as a task", inputSchema: z.object({ name: z.string() }) },
    ({ name }) => text(`Hello, ${name}!`),
  );
  server.registerTool(
    "slow_compute",
    { description, inputSchema: z.object({ seconds: z.number() }) },
    ({ seconds }, context) => {
      const work = ({ signal }: { signal: AbortSignal }) =>
        sleep(seconds * 1000, text("Computed."), { signal });
      return declaresTasksExtension(context) ? inTask(context, work) : work(context.mcpReq);
    },
  );
  server.registerTool("test_tool_with_task", { description }, (context) => {
    const answer = acceptedContent(context.mcpReq.inputResponses, "user_name");
    return answer
      ? inTask(context, async () => text(`Hello, ${answer.name}!`))
      : inputRequired({ inputRequests: { user_name: ask("name") } });
  });
}
