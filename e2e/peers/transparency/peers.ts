// Usage: node peers.ts PATH_OF_TOOLGATE
// Official clients must see the same of real servers directly and through the gateway.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { test } from "node:test";
import { CLIENTS, type Step } from "./clients.ts";
import { allowAll, gateway, start } from "./harness.ts";

type ClientName = keyof typeof CLIENTS;
/** A feature, its step, and a sign in the direct outcome that the feature really was at work. */
type Case = [feature: string, step: Step, sign: RegExp];
type Server = { url: string; clients: ClientName[]; cases(client: ClientName): Case[] };

const tool = (
  op: "call" | "cancel" | "task",
  name: string,
  args: Record<string, unknown> = {},
): Step => ({ op, call: { name, arguments: args } });
const when = (supported: boolean, ...cases: Case[]) => (supported ? cases : []);
const echo = tool("call", "echo", { message: 'a "quoted"\nline, 世界 🙂' });

/** It cannot resume a stream even directly: its event store names the wrong stream. */
function everything(client: ClientName): Case[] {
  const slow = "trigger-long-running-operation";
  const uri = "demo://resource/static/document/features.md";
  const research = tool("task", "simulate-research-query", { topic: "python", ambiguous: true });
  return [
    ["handshake", { op: "hello" }, /"2025-11-25".*Everything Server/],
    ["tools", { op: "listTools" }, /trigger-sampling-request/],
    ["resources", { op: "listResources" }, /features\.md/],
    ["prompts", { op: "listPrompts" }, /simple-prompt/],
    ["a resource", { op: "readResource", uri }, /Features/],
    ["a prompt", { op: "getPrompt", name: "simple-prompt" }, /"role":"user"/],
    ["text", echo, /世界 🙂/],
    ["an image", tool("call", "get-tiny-image"), /image\/png/],
    ["structure", tool("call", "get-structured-content", { location: "Chicago" }), /"humidity":/],
    ["a tool's error", tool("call", "get-sum", { a: "one" }), /"isError":true/],
    ["sampling", tool("call", "trigger-sampling-request", { prompt: "A city" }), /Kraków.*A city/],
    ["elicitation", tool("call", "trigger-elicitation-request"), /Zoë.*birthdate/],
    ["progress", tool("call", slow, { duration: 0.3, steps: 3 }), /"seen":\[1,2,3\]/],
    ["roots, asked on the listening stream", tool("call", "get-roots-list"), /file:...project/],
    ...when(client === "ts1", ["a task", research, /Research Report.*multiple interpretations/]),
    ["cancellation", tool("cancel", slow, { duration: 100, steps: 500 }), /cancelled/],
    ["a call after cancelling", echo, /世界 🙂/],
  ];
}

function python(client: ClientName): Case[] {
  const modern = client.endsWith("auto");
  const ticket = randomUUID();
  return [
    ["handshake", { op: "hello" }, modern ? /"2026-07-28"/ : /"2025-11-25"/],
    ["tools", { op: "listTools" }, /await_cancellation/],
    ["resources", { op: "listResources" }, /note:/],
    ["prompts", { op: "listPrompts" }, /greet/],
    ["a resource", { op: "readResource", uri: "note://greeting" }, /Grüße/],
    ["a prompt", { op: "getPrompt", name: "greet" }, /Say hello/],
    ["text", echo, /世界 🙂/],
    ["a tool's error", tool("call", "echo"), /"isError":true/],
    ["sampling", tool("call", "sample"), /Kraków.*Name a city/],
    ["elicitation", tool("call", "elicit"), /Zoë.*Who are you/],
    ["progress", tool("call", "count"), /"seen":\[1,2,3\]/],
    ...when(!modern, [
      "resumption",
      tool("call", "count", { hang_up: true }),
      /counted.*"seen":\[1,"resumed",2,3\]/,
    ]),
    ["cancellation", tool("cancel", "hang", { ticket }), /cancelled/],
    ["its effect", tool("call", "await_cancellation", { ticket }), /the server stopped/],
  ];
}

/** Neither server above has the tasks of revision 2026-07-28. */
function fixture(): Case[] {
  return [["a task", tool("task", "multi_input"), /Zoë.*Your name/]];
}

const all = Object.keys(CLIENTS) as ClientName[];
const [everythingUrl, pythonUrl, fixtureUrl] = await Promise.all([
  start(process.execPath, [join(import.meta.dirname, "everything.ts")]),
  start("python", [join(import.meta.dirname, "server.py")]),
  start(process.execPath, [join(import.meta.dirname, "fixture-server.ts")]),
]);
const servers: Record<string, Server> = {
  everything: { url: everythingUrl, clients: all, cases: everything },
  python: { url: pythonUrl, clients: all, cases: python },
  fixture: { url: fixtureUrl, clients: ["ts2-auto"], cases: fixture },
};
const pairs = Object.entries(servers).flatMap(([name, server]) =>
  server.clients.map((client) => ({ client, server, policy: `${client}-to-${name}` })),
);
const door = await gateway(
  Object.fromEntries(pairs.map(({ policy, server }) => [policy, allowAll(server.url)])),
);

// One client at a time: the Python server's event store cannot tell sessions apart.
for (const { client, server, policy } of pairs) {
  test(policy, { timeout: 120_000 }, async (t) => {
    const steps = () => server.cases(client).map(([, step]) => step);
    const direct = await CLIENTS[client](server.url, steps());
    const through = await CLIENTS[client](`${door}/mcp/default/${policy}`, steps());
    for (const [index, [feature, , sign]] of server.cases(client).entries()) {
      await t.test(feature, () => {
        assert.match(JSON.stringify(direct[index]), sign);
        assert.deepEqual(through[index], direct[index]);
      });
    }
  });
}
