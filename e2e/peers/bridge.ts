// Usage: node bridge.ts DIR
// The official filesystem server, which speaks only stdio, behind stateful Streamable HTTP.
import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import { listen } from "./listen.ts";

const directory = process.argv[2];
if (!directory) {
  console.error("usage: node bridge.ts DIR");
  process.exit(2);
}
const filesystem = fileURLToPath(
  import.meta.resolve("@modelcontextprotocol/server-filesystem/dist/index.js"),
);
const sessions = new Map<
  string,
  { http: StreamableHTTPServerTransport; child: StdioClientTransport }
>();

/** A stdio server has one client, so each session gets a process of its own. */
function newSession(): StreamableHTTPServerTransport {
  const child = new StdioClientTransport({
    command: process.execPath,
    args: [filesystem, directory],
  });
  const http = new StreamableHTTPServerTransport({
    sessionIdGenerator: randomUUID,
    onsessioninitialized: async (id) => {
      sessions.set(id, { http, child });
      await child.start();
    },
  });
  http.onmessage = (message) => child.send(message).catch(console.error);
  child.onmessage = (message) => http.send(message).catch(console.error);
  child.onclose = () => http.close();
  http.onclose = () => {
    if (sessions.delete(http.sessionId ?? "")) void child.close();
  };
  return http;
}

listen(
  async (request, response) => {
    const id = request.headers["mcp-session-id"];
    const http = id === undefined ? newSession() : sessions.get(String(id))?.http;
    if (http) return http.handleRequest(request, response);
    const error = { code: -32001, message: "Session not found" };
    response.writeHead(404, { "content-type": "application/json" });
    response.end(JSON.stringify({ jsonrpc: "2.0", id: null, error }));
  },
  () => Promise.all([...sessions.values()].map(({ child }) => child.close())),
);
