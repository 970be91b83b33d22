// Usage: node client.ts v1|v2|modern URL KEY
// An official client on its default timeouts: one JSON command per line in, one JSON line out.
import { createInterface } from "node:readline";

type Command =
  | { op: "listTools" | "listResources" | "listPrompts" }
  | { op: "readResource"; uri: string }
  | { op: "getPrompt"; name: string }
  | ({ op: "callTool"; timeoutMs?: number; progress?: boolean } & Call);
type Call = { name: string; arguments?: Record<string, unknown> };
type CallOptions = { timeout?: number; onprogress?: () => void };

/** What the two SDK generations have in common. */
interface Peer {
  client: {
    listTools(): Promise<unknown>;
    listResources(): Promise<unknown>;
    listPrompts(): Promise<unknown>;
    readResource(params: { uri: string }): Promise<unknown>;
    getPrompt(params: { name: string }): Promise<unknown>;
    close(): Promise<void>;
  };
  callTool(call: Call, options: CallOptions): Promise<unknown>;
  protocolVersion: string | undefined;
}

const info = { name: "toolgate-e2e", version: "1.0.0" };
const capabilities = { elicitation: { form: {} } };
const accept = () => ({ action: "accept" as const, content: {} });

async function connectV1(url: URL, requestInit: RequestInit): Promise<Peer> {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StreamableHTTPClientTransport } = await import(
    "@modelcontextprotocol/sdk/client/streamableHttp.js"
  );
  const { ElicitRequestSchema } = await import("@modelcontextprotocol/sdk/types.js");
  const client = new Client(info, { capabilities });
  client.setRequestHandler(ElicitRequestSchema, accept);
  const transport = new StreamableHTTPClientTransport(url, { requestInit });
  await client.connect(transport);
  return {
    client,
    callTool: (call, options) => client.callTool(call, undefined, options),
    protocolVersion: transport.protocolVersion,
  };
}

async function connectV2(url: URL, requestInit: RequestInit, modern: boolean): Promise<Peer> {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const client = new Client(info, {
    capabilities,
    versionNegotiation: modern ? { mode: "auto" } : undefined,
  });
  client.setRequestHandler("elicitation/create", accept);
  await client.connect(new StreamableHTTPClientTransport(url, { requestInit }));
  return {
    client,
    callTool: (call, options) => client.callTool(call, options),
    protocolVersion: client.getNegotiatedProtocolVersion(),
  };
}

async function run(peer: Peer, command: Command): Promise<object> {
  switch (command.op) {
    case "listTools":
    case "listResources":
    case "listPrompts":
      return { result: await peer.client[command.op]() };
    case "readResource":
      return { result: await peer.client.readResource({ uri: command.uri }) };
    case "getPrompt":
      return { result: await peer.client.getPrompt({ name: command.name }) };
    case "callTool": {
      let progress = 0;
      const result = await peer.callTool(
        { name: command.name, arguments: command.arguments },
        { timeout: command.timeoutMs, onprogress: command.progress ? () => progress++ : undefined },
      );
      return command.progress ? { result, progress } : { result };
    }
    default:
      throw new Error(`unknown command ${JSON.stringify(command)}`);
  }
}

function print(value: object): void {
  console.log(JSON.stringify(value));
}

function printError(error: unknown): void {
  print({ error: error instanceof Error ? error.message : String(error) });
}

const [kind, url, key] = process.argv.slice(2);
if (!["v1", "v2", "modern"].includes(kind) || key === undefined) {
  console.error("usage: node client.ts v1|v2|modern URL KEY");
  process.exit(2);
}

try {
  const requestInit = { headers: { Authorization: `Bearer ${key}` } };
  const peer =
    kind === "v1"
      ? await connectV1(new URL(url), requestInit)
      : await connectV2(new URL(url), requestInit, kind === "modern");
  print({ ready: true, protocolVersion: peer.protocolVersion });
  for await (const line of createInterface({ input: process.stdin })) {
    try {
      print(await run(peer, JSON.parse(line)));
    } catch (error) {
      printError(error);
    }
  }
  await peer.client.close();
} catch (error) {
  printError(error);
  process.exitCode = 1;
}
