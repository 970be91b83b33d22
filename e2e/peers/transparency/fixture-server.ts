// Usage: node fixture-server.ts
// Serves the conformance fixture in both eras; the older one gets sessions and resumable streams.
import { randomUUID } from "node:crypto";
import {
  localhostHostValidation,
  localhostOriginValidation,
  toNodeHandler,
} from "@modelcontextprotocol/node";
import {
  createMcpHandler,
  type EventStore,
  isLegacyRequest,
  type JSONRPCMessage,
  type McpHttpHandler,
  WebStandardStreamableHTTPServerTransport,
} from "@modelcontextprotocol/server";
import { listen } from "../listen.ts";
import { fixture } from "./fixture.ts";

const modern: McpHttpHandler = createMcpHandler(() => fixture(modern.notify), { legacy: "reject" });
const sessions = new Map<string, WebStandardStreamableHTTPServerTransport>();

/** An event's id is its position. */
function eventStore(): EventStore {
  const events: { stream: string; message: JSONRPCMessage }[] = [];
  return {
    storeEvent: async (stream, message) => String(events.push({ stream, message }) - 1),
    async replayEventsAfter(last, { send }) {
      const { stream } = events[Number(last)];
      for (const [id, event] of events.entries()) {
        if (id > Number(last) && event.stream === stream) await send(String(id), event.message);
      }
      return stream;
    },
  };
}

async function newSession(): Promise<WebStandardStreamableHTTPServerTransport> {
  const transport = new WebStandardStreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    eventStore: eventStore(),
    retryInterval: 100,
    onsessioninitialized: (id) => void sessions.set(id, transport),
    onsessionclosed: (id) => void sessions.delete(id),
  });
  await fixture(modern.notify).connect(transport);
  return transport;
}

const handle = toNodeHandler({
  async fetch(request) {
    if (!(await isLegacyRequest(request))) return modern.fetch(request);
    const id = request.headers.get("mcp-session-id");
    const session = id === null ? await newSession() : sessions.get(id);
    const error = { code: -32001, message: "Session not found" };
    return (
      session?.handleRequest(request) ??
      Response.json({ jsonrpc: "2.0", id: null, error }, { status: 404 })
    );
  },
});
const guards = [localhostHostValidation(), localhostOriginValidation()];

listen(
  async (request, response) => {
    if (guards.every((passes) => passes(request, response))) await handle(request, response);
  },
  () => modern.close(),
);
