// A standalone gateway between two agents and two upstreams, all on loopback.
import assert from "node:assert/strict";
import { type ChildProcess, spawn } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, McpServer } from "@modelcontextprotocol/server";
import { z } from "zod";

const KEYS = { "refund-bot": newKey(), "release-bot": newKey() };

function newKey(): string {
  return `agt_${randomBytes(32).toString("hex")}`;
}

async function listen(server: Server): Promise<string> {
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Addresses that are free now, so that a gateway can be restarted on the same ones. */
async function freeAddresses(): Promise<string[]> {
  const servers = [createServer(), createServer()];
  const addresses = await Promise.all(servers.map(listen));
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return addresses;
}

function policy(namespace: string, name: string, agent: keyof typeof KEYS, spec: object): string {
  const keySha256 = createHash("sha256").update(KEYS[agent]).digest("hex");
  return JSON.stringify({
    apiVersion: "toolgate.dev/v1alpha1",
    kind: "GatePolicy",
    metadata: { namespace, name },
    spec: { agents: [{ name: agent, keySha256 }], ...spec },
  });
}

function policies(http: string, mcp: string): string {
  const payments = policy("billing", "payments", "refund-bot", {
    upstream: { protocol: "HTTP", url: http },
    approval: { timeout: "15m", maxGrant: "1h", maxPending: 2000 },
    rules: [
      { name: "read", methods: ["GET"] },
      { name: "large-refunds", methods: ["POST"], requireApproval: true, reviewers: "finance" },
      { name: "keep-customers", methods: ["DELETE"], allow: false },
    ],
  });
  const deploys = policy("platform", "deploys", "release-bot", {
    upstream: { protocol: "MCP", url: mcp },
    rules: [{ name: "production", tools: ["deploy"], requireApproval: true }],
  });
  return `${payments}\n---\n${deploys}\n`;
}

function tools(description: string): McpServer {
  const server = new McpServer({ name: "deploys", version: "1.0.0" });
  const inputSchema = z.looseObject({ service: z.string() });
  server.registerTool("deploy", { description, inputSchema }, ({ service }) => ({
    content: [{ type: "text", text: `deployed ${service}` }],
  }));
  return server;
}

export class Rig {
  /** How the MCP upstream describes its tool. */
  description = "Deploys a service";
  /** The method and path of each call that reached the HTTP upstream. */
  readonly ran: string[] = [];
  readonly #binary: string;
  readonly #folder = mkdtempSync(join(tmpdir(), "toolgate-console-"));
  readonly #upstream = createServer((request, response) => {
    this.ran.push(`${request.method} ${request.url}`);
    request.resume().on("end", () => response.end("done"));
  });
  readonly #tools = createServer(toNodeHandler(createMcpHandler(() => tools(this.description))));
  #addresses: string[] = [];
  #gateway?: ChildProcess;
  #output?: AsyncIterator<string>;

  constructor(binary: string) {
    this.#binary = binary;
  }

  async start(): Promise<void> {
    const [http, mcp] = [await listen(this.#upstream), await listen(this.#tools)];
    writeFileSync(
      join(this.#folder, "policy.yaml"),
      policies(`http://${http}`, `http://${mcp}/mcp`),
    );
    this.#addresses = await freeAddresses();
    this.startGateway();
  }

  startGateway(): void {
    const args = [
      "serve",
      `--policy=${join(this.#folder, "policy.yaml")}`,
      `--data-dir=${join(this.#folder, "data")}`,
      `--listen=${this.#addresses[0]}`,
      `--admin=${this.#addresses[1]}`,
    ];
    const env = { ...process.env, RUST_LOG: "error" };
    const gateway = spawn(this.#binary, args, { env, stdio: ["ignore", "pipe", "inherit"] });
    this.#gateway = gateway;
    this.#output = createInterface({ input: gateway.stdout })[Symbol.asyncIterator]();
  }

  async stopGateway(): Promise<void> {
    if (this.#gateway?.kill("SIGKILL")) await once(this.#gateway, "exit");
  }

  async close(): Promise<void> {
    await this.stopGateway();
    this.#upstream.close();
    this.#tools.close();
    rmSync(this.#folder, { recursive: true });
  }

  /** The next one-time link that the gateway prints. */
  async link(): Promise<string> {
    for (;;) {
      const line = await this.#output?.next();
      assert(line && !line.done, "the gateway ended before it printed a link");
      if (line.value.startsWith("Console: ")) return line.value.slice("Console: ".length);
    }
  }

  /** Calls the HTTP upstream as refund-bot, and returns the status. */
  async call(method: string, path: string, body?: object, intent?: string): Promise<number> {
    const reply = await fetch(`http://${this.#addresses[0]}/http/billing/payments${path}`, {
      method,
      body: body && JSON.stringify(body),
      headers: {
        "Agent-Key": KEYS["refund-bot"],
        ...(body && { "Content-Type": "application/json" }),
        ...(intent && { "Agent-Intent": intent }),
      },
    });
    await reply.arrayBuffer();
    return reply.status;
  }

  async hold(path: string, body: object = { amount: 48000 }, intent?: string): Promise<void> {
    assert.equal(await this.call("POST", path, body, intent), 428);
  }

  async #connect(): Promise<Client> {
    const client = new Client({ name: "toolgate-e2e", version: "1.0.0" });
    const url = new URL(`http://${this.#addresses[0]}/mcp/platform/deploys`);
    const requestInit = { headers: { "Agent-Key": KEYS["release-bot"] } };
    await client.connect(new StreamableHTTPClientTransport(url, { requestInit }));
    return client;
  }

  /** The descriptions of the tools that release-bot is shown. */
  async listTools(): Promise<(string | undefined)[]> {
    const client = await this.#connect();
    const { tools } = await client.listTools().finally(() => client.close());
    return tools.map((tool) => tool.description);
  }

  /** Calls a held tool as release-bot with the official client, and waits for the decision. */
  async deploy(args: Record<string, unknown>, intent?: string): Promise<Reply> {
    const client = await this.#connect();
    try {
      const _meta = { "toolgate.dev/intent": intent };
      const result = await client.callTool({ name: "deploy", arguments: args, _meta });
      const text = result.content.map((part) => (part.type === "text" ? part.text : "")).join("");
      return { text, isError: result.isError === true };
    } finally {
      await client.close();
    }
  }
}

type Reply = { text: string; isError: boolean };
