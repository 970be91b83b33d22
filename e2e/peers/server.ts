// Usage: node server.ts
// A fixture for both protocol eras. It prints a JSON line whenever a tool really runs.
import { setTimeout as sleep } from "node:timers/promises";
import { toNodeHandler } from "@modelcontextprotocol/node";
import {
  acceptedContent,
  type CallToolResult,
  createMcpHandler,
  inputRequired,
  type McpRequestContext,
  McpServer,
} from "@modelcontextprotocol/server";
import { z } from "zod";
import { listen } from "./listen.ts";

const STEP_MS = 50;

function record(tool: string, args: object): void {
  console.log(JSON.stringify({ tool, arguments: args }));
}

function text(value: string): CallToolResult {
  return { content: [{ type: "text", text: value }] };
}

function fixture({ era }: McpRequestContext): McpServer {
  const server = new McpServer({ name: "fixture", version: "1.0.0" });
  // Loose, so that the record shows every argument that arrived.
  const service = z.looseObject({ service: z.string() });

  server.registerTool(
    "echo",
    { description: "Returns the text", inputSchema: z.looseObject({ text: z.string() }) },
    (args) => {
      record("echo", args);
      return text(args.text);
    },
  );

  server.registerTool(
    "deploy",
    { description: "Deploys a service", inputSchema: service },
    (args) => {
      record("deploy", args);
      return text(`deployed ${args.service}`);
    },
  );

  server.registerTool(
    "confirm",
    { description: "Asks the user first", inputSchema: service },
    (args, { mcpReq }) => {
      record("confirm", args);
      const requestState = `confirm:${args.service}`;
      const state = mcpReq.requestState();
      // Legacy serving is stateless here, so it has no way to ask.
      if (era === "modern" && state === undefined) {
        const question = inputRequired.elicit({
          message: `Confirm ${args.service}?`,
          requestedSchema: { type: "object", properties: {} },
        });
        return inputRequired({ inputRequests: { question }, requestState });
      }
      if (
        era === "modern" &&
        (state !== requestState || !acceptedContent(mcpReq.inputResponses, "question"))
      ) {
        return {
          ...text("the retry lacks this server's state or an accepted answer"),
          isError: true,
        };
      }
      return text(`confirmed ${args.service}`);
    },
  );

  server.registerTool(
    "slow",
    { description: "Reports progress", inputSchema: z.looseObject({ steps: z.number() }) },
    async (args, { mcpReq }) => {
      record("slow", args);
      const progressToken = mcpReq._meta?.progressToken;
      for (let progress = 1; progress <= args.steps; progress++) {
        if (progressToken !== undefined) {
          await mcpReq.notify({
            method: "notifications/progress",
            params: { progressToken, progress, total: args.steps },
          });
        }
        await sleep(STEP_MS, undefined, { signal: mcpReq.signal });
      }
      return text("done");
    },
  );

  server.registerTool(
    "hidden",
    { description: "For policies to leave out", inputSchema: z.looseObject({}) },
    (args) => {
      record("hidden", args);
      return text("hidden");
    },
  );

  for (const name of ["public/a", "private/b"]) {
    const uri = `note://${name}`;
    server.registerResource(name, uri, { mimeType: "text/plain" }, () => ({
      contents: [{ uri, text: `note ${name}` }],
    }));
  }
  for (const name of ["greet", "internal"]) {
    server.registerPrompt(name, {}, () => ({
      messages: [{ role: "user", content: { type: "text", text: `prompt ${name}` } }],
    }));
  }
  return server;
}

const handler = createMcpHandler(fixture);
listen(toNodeHandler(handler), () => handler.close());
