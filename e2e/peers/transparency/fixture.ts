// The tools, resources and prompts that the conformance suite asks for by name.
import { setTimeout as sleep } from "node:timers/promises";
import {
  type CallToolResult,
  type ContentBlock,
  completable,
  type ElicitRequestFormParams,
  fromJsonSchema,
  McpServer,
  ResourceTemplate,
  type ServerContext,
  type ServerNotifier,
} from "@modelcontextprotocol/server";
import { z } from "zod";
import { addRounds, addTasks, options, text } from "./fixture-rounds.ts";

const PNG =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg==";
const WAV = "UklGRiYAAABXQVZFZm10IBAAAAABAAEAQB8AAIA+AAACABAAZGF0YQIAAAAAAA==";
const image = { type: "image", data: PNG, mimeType: "image/png" } as const;
const words = (value: string) => ({ type: "text", text: value }) as const;
const embedded = (uri: string) =>
  ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "Embedded." } }) as const;

type Properties = ElicitRequestFormParams["requestedSchema"]["properties"];
const titled = ["a", "b"].map((value) => ({ const: value, title: value.toUpperCase() }));
const FORMS: Record<string, Properties> = {
  test_elicitation: { username: { type: "string" }, email: { type: "string" } },
  test_elicitation_sep1034_defaults: {
    name: { type: "string", default: "John Doe" },
    age: { type: "integer", default: 30 },
    score: { type: "number", default: 95.5 },
    status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
    verified: { type: "boolean", default: true },
  },
  test_elicitation_sep1330_enums: {
    untitledSingle: { type: "string", enum: ["a", "b"] },
    titledSingle: { type: "string", oneOf: titled },
    legacyEnum: { type: "string", enum: ["a", "b"], enumNames: ["A", "B"] },
    untitledMulti: { type: "array", items: { type: "string", enum: ["a", "b"] } },
    titledMulti: { type: "array", items: { anyOf: titled } },
  },
};

const string = { type: "string" } as const;
const contact = fromJsonSchema({
  $schema: "https://json-schema.org/draft/2020-12/schema",
  type: "object",
  $defs: { address: { $anchor: "addressDef", type: "object", properties: { city: string } } },
  properties: { address: { $ref: "#/$defs/address" }, phone: string, email: string },
  allOf: [{ anyOf: [{ required: ["phone"] }, { required: ["email"] }] }],
  if: { required: ["address"] },
  // biome-ignore lint/suspicious/noThenProperty: a JSON Schema keyword
  then: { required: ["phone"] },
  else: { required: ["email"] },
  additionalProperties: false,
});
const mirrored = z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) });

function addTools(server: McpServer, notify: ServerNotifier): void {
  const tool = (name: string, run: (context: ServerContext) => Promise<CallToolResult>) =>
    server.registerTool(name, { description: name }, run);
  const constants: Record<string, ContentBlock[]> = {
    test_simple_text: [words("Plain words.")],
    test_image_content: [image],
    test_audio_content: [{ type: "audio", data: WAV, mimeType: "audio/wav" }],
    test_embedded_resource: [embedded("test://embedded-resource")],
    test_multiple_content_types: [words("Three kinds:"), image, embedded("test://mixed")],
  };
  for (const [name, content] of Object.entries(constants)) tool(name, async () => ({ content }));
  tool("test_error_handling", () => Promise.reject(new Error("It failed, as asked.")));

  for (const name of ["test_tool_with_logging", "test_logging_tool"]) {
    tool(name, async ({ mcpReq }) => {
      for (const step of ["started", "working", "finished"]) await mcpReq.log("info", step);
      return text("Logged.");
    });
  }
  tool("test_tool_with_progress", async ({ mcpReq }) => {
    const progressToken = mcpReq._meta?.progressToken;
    if (progressToken === undefined) return text("Nobody asked for progress.");
    for (const progress of [0, 50, 100]) {
      const params = { progressToken, progress, total: 100 };
      await mcpReq.notify({ method: "notifications/progress", params });
      await sleep(50);
    }
    return text("Reported.");
  });
  tool("test_reconnection", async ({ http }) => {
    http?.closeSSE?.();
    await sleep(100);
    return text("Resumed.");
  });
  tool("test_sampling", async ({ mcpReq }) => {
    const params = { messages: [{ role: "user", content: words("Say hello.") }], maxTokens: 100 };
    return text(JSON.stringify(await mcpReq.send({ method: "sampling/createMessage", params })));
  });
  for (const [name, properties] of Object.entries(FORMS)) {
    tool(name, async ({ mcpReq }) => {
      const params = { message: "Fill this in.", requestedSchema: { type: "object", properties } };
      return text(JSON.stringify(await mcpReq.send({ method: "elicitation/create", params })));
    });
  }
  tool("test_trigger_tool_change", async () => {
    notify.toolsChanged();
    return text("Announced.");
  });
  tool("test_trigger_prompt_change", async () => {
    notify.promptsChanged();
    return text("Announced.");
  });

  server.registerTool(
    "json_schema_2020_12_tool",
    { description: "Has a rich schema", inputSchema: contact },
    () => text("Valid."),
  );
  server.registerTool(
    "mirrored",
    { description: "Has an argument that a header mirrors", inputSchema: mirrored },
    ({ region }) => text(region),
  );
}

function addResources(server: McpServer): void {
  const contents = {
    "static-text": { mimeType: "text/plain", text: "Static words." },
    "static-binary": { mimeType: "image/png", blob: PNG },
    "watched-resource": { mimeType: "text/plain", text: "Watched words." },
  };
  for (const [name, content] of Object.entries(contents)) {
    const uri = `test://${name}`;
    server.registerResource(name, uri, { description: name }, () => ({
      contents: [{ uri, ...content }],
    }));
  }
  const template = new ResourceTemplate("test://template/{id}/data", { list: undefined });
  server.registerResource("template", template, { description: "By id" }, (uri, { id }) => ({
    contents: [{ uri: uri.href, mimeType: "application/json", text: JSON.stringify({ id }) }],
  }));
  server.server.setRequestHandler("resources/subscribe", () => ({}));
  server.server.setRequestHandler("resources/unsubscribe", () => ({}));
}

function addPrompts(server: McpServer): void {
  const prompt = (...contents: ContentBlock[]) => ({
    messages: contents.map((content) => ({ role: "user" as const, content })),
  });
  const description = "A prompt";
  server.registerPrompt("test_simple_prompt", { description }, () => prompt(words("Hello.")));
  server.registerPrompt("test_prompt_with_image", { description }, () =>
    prompt(image, words("What is this?")),
  );
  const arg1 = completable(z.string(), (start) => [`${start}is`, `${start}k`]);
  server.registerPrompt(
    "test_prompt_with_arguments",
    { description, argsSchema: z.object({ arg1, arg2: z.string() }) },
    (args) => prompt(words(`${args.arg1} and ${args.arg2}`)),
  );
  server.registerPrompt(
    "test_prompt_with_embedded_resource",
    { description, argsSchema: z.object({ resourceUri: z.string() }) },
    ({ resourceUri }) => prompt(embedded(resourceUri), words("What is this?")),
  );
}

export function fixture(notify: ServerNotifier): McpServer {
  const server = new McpServer(
    { name: "fixture", version: "1.0.0" },
    { capabilities: { logging: {}, resources: { subscribe: true } }, ...options() },
  );
  addTools(server, notify);
  addResources(server);
  addPrompts(server);
  addRounds(server);
  addTasks(server);
  return server;
}
