// The official clients, each taking a list of steps and noting all that it sees of them.
import assert from "node:assert/strict";
import { join } from "node:path";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { TasksClientExtension } from "@modelcontextprotocol/client/ext/tasks";
import { Client as ClientV1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport as TransportV1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import * as schemas from "@modelcontextprotocol/sdk/types.js";
import { KEY, run } from "./harness.ts";

type Call = { name: string; arguments: Record<string, unknown> };
export type Step =
  | { op: "hello" | "listTools" | "listResources" | "listPrompts" }
  | { op: "readResource"; uri: string }
  | { op: "getPrompt"; name: string }
  // `cancel` gives up at the first progress.
  | { op: "call" | "cancel" | "task"; call: Call };
/** `seen` has progress, the server's questions, and each resumption of a stream. */
export type Outcome = { result: unknown; seen: unknown[] };

type Options = {
  signal?: AbortSignal;
  onprogress?: (progress: { progress: number }) => void;
};
type Note = (event: unknown) => void;

/** What the two TypeScript generations have in common. */
interface Peer {
  client: {
    listTools(): Promise<unknown>;
    listResources(): Promise<unknown>;
    listPrompts(): Promise<unknown>;
    readResource(params: { uri: string }): Promise<unknown>;
    getPrompt(params: { name: string }): Promise<unknown>;
    getServerCapabilities(): unknown;
    getInstructions(): unknown;
    close(): Promise<void>;
  };
  version: string | undefined;
  call(call: Call, options: Options): Promise<unknown>;
  task(call: Call): Promise<unknown>;
}

const info = { name: "transparency", version: "1.0.0" };
const capabilities = { roots: {}, sampling: {}, elicitation: { form: {} } };
const roots = () => ({ roots: [{ uri: "file:///project" }] });
const ACCEPTED = { action: "accept", content: { name: "Zoë" } } as const;

function handlers(note: Note) {
  return {
    sample({ params }: { params: { messages: unknown } }) {
      note(params.messages);
      return { model: "m", role: "assistant", content: { type: "text", text: "Kraków" } } as const;
    },
    elicit({ params }: { params: { message: string; requestedSchema?: unknown } }) {
      note([params.message, params.requestedSchema]);
      return ACCEPTED;
    },
    transport: {
      requestInit: { headers: { Authorization: `Bearer ${KEY}` } },
      fetch(url: string | URL, init?: RequestInit) {
        if (new Headers(init?.headers).has("last-event-id")) note("resumed");
        return fetch(url, init);
      },
    },
  };
}

async function connectV1(url: URL, note: Note): Promise<Peer> {
  const { sample, elicit, transport: options } = handlers(note);
  const client = new ClientV1(info, { capabilities });
  client.setRequestHandler(schemas.CreateMessageRequestSchema, sample);
  client.setRequestHandler(schemas.ElicitRequestSchema, elicit);
  client.setRequestHandler(schemas.ListRootsRequestSchema, roots);
  const transport = new TransportV1(url, options);
  await client.connect(transport);
  return {
    client,
    version: transport.protocolVersion,
    call: (call, options) => client.callTool(call, undefined, options),
    async task(call) {
      const { tasks } = client.experimental;
      for await (const message of tasks.callToolStream(call, undefined, { task: {} })) {
        if (message.type === "error") throw message.error;
        if (message.type === "result") return message.result.content;
        if (message.type !== "taskCreated") continue;
        const listed = (await tasks.listTasks()).tasks.map((task) => task.taskId);
        assert.deepEqual(listed, [message.task.taskId]);
      }
    },
  };
}

async function connectV2(url: URL, note: Note, mode: "legacy" | "auto"): Promise<Peer> {
  const { sample, elicit, transport } = handlers(note);
  const tasks = new TasksClientExtension();
  const extensions = mode === "auto" ? [tasks] : [];
  const client = new Client(info, { capabilities, versionNegotiation: { mode }, extensions });
  client.setRequestHandler("sampling/createMessage", sample);
  client.setRequestHandler("elicitation/create", elicit);
  client.setRequestHandler("roots/list", roots);
  await client.connect(new StreamableHTTPClientTransport(url, transport));
  return {
    client,
    version: client.getNegotiatedProtocolVersion(),
    call: (call, options) => client.callTool(call, options),
    async task(call) {
      const outcome = await tasks.callTool(call);
      assert(outcome.kind === "task");
      const ended = await tasks.waitFor(outcome.task.taskId, {
        async onUpdate(task) {
          if (task.status !== "input_required") return;
          note(task.inputRequests);
          const answers = Object.keys(task.inputRequests).map((key) => [key, ACCEPTED]);
          await tasks.update(task.taskId, Object.fromEntries(answers));
        },
      });
      assert(ended.status === "completed");
      return ended.result;
    },
  };
}

async function take(peer: Peer, step: Step, note: Note): Promise<unknown> {
  const { client } = peer;
  switch (step.op) {
    case "hello":
      return [peer.version, client.getServerCapabilities(), client.getInstructions()];
    case "readResource":
      return client.readResource({ uri: step.uri });
    case "getPrompt":
      return client.getPrompt({ name: step.name });
    case "call":
      return peer.call(step.call, { onprogress: ({ progress }) => note(progress) });
    case "task":
      return peer.task(step.call);
    case "cancel": {
      const abort = new AbortController();
      const onprogress = () => abort.abort("cancelled");
      await assert.rejects(peer.call(step.call, { signal: abort.signal, onprogress }), /cancelled/);
      return "cancelled";
    }
    default:
      return client[step.op]();
  }
}

function typescript(connect: (url: URL, note: Note) => Promise<Peer>) {
  return async (url: string, steps: Step[]): Promise<Outcome[]> => {
    const seen: unknown[] = [];
    const note = (event: unknown) => seen.push(event);
    const peer = await connect(new URL(url), note);
    const outcomes = [];
    try {
      for (const step of steps) {
        outcomes.push({ result: await take(peer, step, note), seen: seen.splice(0) });
      }
    } finally {
      await peer.client.close();
    }
    return outcomes;
  };
}

function python(mode: "legacy" | "auto") {
  return async (url: string, steps: Step[]): Promise<Outcome[]> => {
    const script = join(import.meta.dirname, "client.py");
    return JSON.parse(
      (await run("python", [script, mode, url, KEY, JSON.stringify(steps)])).stdout,
    );
  };
}

/** The `auto` ones try revision 2026-07-28 first. */
export const CLIENTS = {
  ts1: typescript(connectV1),
  "ts2-legacy": typescript((url, note) => connectV2(url, note, "legacy")),
  "ts2-auto": typescript((url, note) => connectV2(url, note, "auto")),
  "python-legacy": python("legacy"),
  "python-auto": python("auto"),
};
