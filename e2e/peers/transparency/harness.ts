// What the transparency tests share. Everything listens on loopback and ends with this process.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import type { AddressInfo, Server } from "node:net";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { createInterface } from "node:readline";
import { after } from "node:test";
import { promisify } from "node:util";

const binary = process.argv[2];
assert(binary, `usage: node ${basename(process.argv[1])} PATH_OF_TOOLGATE`);

export const KEY = `agt_${randomBytes(32).toString("hex")}`;
export const scratch = mkdtempSync(join(tmpdir(), "toolgate-transparency-"));
export const run = promisify(execFile);

const data = join(scratch, "data");

// The pipe closes however this process ends, so even a killed test leaves nothing running.
const UNTIL_STDIN_CLOSES = 'exec 3<&0; { read -r _ <&3; kill -9 $$; } >&- 2>&- & exec "$@"';

const stops: (() => unknown)[] = [];
after(async () => {
  await Promise.all(stops.map((stop) => stop()));
  rmSync(scratch, { recursive: true });
});

/** Starts a server, and returns the first loopback URL that it prints after `marker`. */
export function start(command: string, args: string[], marker = ""): Promise<string> {
  const child = spawn("sh", ["-c", UNTIL_STDIN_CLOSES, "sh", command, ...args]);
  stops.push(() => {
    child.stdin.end();
    return once(child.removeAllListeners("close"), "close");
  });
  const announcement = new RegExp(`${marker}(http://127\\.0\\.0\\.1:\\d+[\\w/]*)`);
  const log: string[] = [];
  return new Promise((resolve) => {
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on("line", (line) => {
        log.push(line);
        const url = line.match(announcement)?.[1];
        if (url) resolve(url);
      });
    }
    child.on("close", () => {
      console.error(log.join("\n"));
      throw new Error(`${command} ${args[0]} ended early`);
    });
  });
}

export async function listen(server: Server): Promise<string> {
  stops.push(() => server.close());
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

/** Serves these specs, by name, to the holder of KEY. Secrets have the one key `token`. */
export function gateway(
  specs: Record<string, object>,
  secrets: Record<string, string> = {},
): Promise<string> {
  const agents = [{ name: "bot", keySha256: createHash("sha256").update(KEY).digest("hex") }];
  const manifests = [
    ...Object.entries(specs).map(([name, spec]) => ({
      apiVersion: "toolgate.dev/v1alpha1",
      kind: "GatePolicy",
      metadata: { name },
      spec: { agents, ...spec },
    })),
    ...Object.entries(secrets).map(([name, token]) => ({
      apiVersion: "v1",
      kind: "Secret",
      metadata: { name },
      stringData: { token },
    })),
  ];
  const policy = join(scratch, "policy.yaml");
  writeFileSync(policy, manifests.map((one) => JSON.stringify(one)).join("\n---\n"));
  const ports = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"];
  return start(
    binary,
    ["serve", "--policy", policy, "--data-dir", data, ...ports],
    "for agents on ",
  );
}

/** Every rule is open, and every guard keeps its default. */
export function allowAll(url: string): object {
  const rules = ["tools", "resources", "prompts"].map((name) => ({ name, [name]: ["*"] }));
  return { upstream: { protocol: "MCP", url }, rules };
}

export async function approve(id: string): Promise<void> {
  await run(binary, ["approve", "--data-dir", data, "--yes", id]);
}

/** The names of the requests that wait for a decision. */
export async function pending(): Promise<string[]> {
  const { stdout } = await run(binary, ["approve", "--data-dir", data, "--output", "name"]);
  return stdout.match(/[^/\s]+$/gm) ?? [];
}
