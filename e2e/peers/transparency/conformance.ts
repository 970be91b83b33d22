// Usage: node conformance.ts PATH_OF_TOOLGATE
// The official conformance suite must judge a server the same directly and through the gateway.
import assert from "node:assert/strict";
import { globSync, mkdtempSync, readFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { dirname, join } from "node:path";
import { pipeline } from "node:stream";
import { test } from "node:test";
import { allowAll, gateway, KEY, listen, run, scratch, start } from "./harness.ts";

type Check = { id: string; status: string; errorMessage?: string };
type Revision = {
  /** What the fixture does not pass even directly, so that a broken fixture cannot hide a fault. */
  unmet: string[];
  /** Each check that the gateway changes on purpose, as `CHECK: DIRECT -> THROUGH`, and why. */
  deliberate: Record<string, string>;
};

const FOREIGN_TASK =
  "The check makes up a task id, which may be another agent's, so the gateway answers -32602 itself.";

const REVISIONS: Record<string, Revision> = {
  "2025-11-25": { unmet: [], deliberate: {} },
  "2026-07-28": {
    // The suite skips this check for every server.
    unmet: ["tasks-status-notifications/tasks-status-notifications"],
    deliberate: {
      "tasks-capability-negotiation/sep-2663-tasks-methods-non-declaring: SUCCESS -> FAILURE":
        FOREIGN_TASK,
      "tasks-dispatch-and-envelope/sep-2663-tasks-result-removed-method-not-found: SUCCESS -> FAILURE":
        FOREIGN_TASK,
    },
  },
};

/** The suite sends no key. This adds one after each request line, and changes no other byte. */
async function withKey(url: string): Promise<string> {
  const { port, pathname } = new URL(url);
  async function* addKey(chunks: AsyncIterable<Buffer>) {
    for await (const chunk of chunks) {
      const line = /^[A-Z]+ \S+ HTTP\/1\.1\r\n/;
      yield Buffer.from(
        chunk.toString("latin1").replace(line, `$&Agent-Key: ${KEY}\r\n`),
        "latin1",
      );
    }
  }
  const relay = createServer({ noDelay: true }, (client) => {
    const server = connect({ host: "127.0.0.1", port: Number(port), noDelay: true });
    // Clients hang up on streams, which is no error here.
    pipeline(client, addKey, server, () => client.destroy());
    pipeline(server, client, () => server.destroy());
  });
  return (await listen(relay)) + pathname;
}

/** Every check but the log lines, by `SCENARIO/ID`; a repeated id gains a `'`. */
async function suite(revision: string, url: string): Promise<Map<string, Check>> {
  const output = mkdtempSync(join(scratch, revision));
  const program = join(import.meta.dirname, "../node_modules/.bin/conformance");
  const args = ["server", "--url", await withKey(url), "--requirements", revision, "-o", output];
  // Its exit status says only that some check failed.
  const { stderr } = await run(process.execPath, [program, ...args]).catch((error) => error);
  const checks = new Map<string, Check>();
  for (const file of globSync("*/checks.json", { cwd: output }).sort()) {
    const scenario = dirname(file).replace(/^server-|-\d{4}-\d\d-\d\dT.*$/g, "");
    for (const check of JSON.parse(readFileSync(join(output, file), "utf8")) as Check[]) {
      let name = `${scenario}/${check.id}`;
      while (checks.has(name)) name += "'";
      if (check.status !== "INFO") checks.set(name, check);
    }
  }
  assert(checks.size > 0, `the suite checked nothing: ${stderr}`);
  return checks;
}

const upstream = await start(process.execPath, [join(import.meta.dirname, "fixture-server.ts")]);
// A second server, so that the two runs never see each other's notifications.
const twin = await start(process.execPath, [join(import.meta.dirname, "fixture-server.ts")]);
const door = await gateway(
  Object.fromEntries(Object.keys(REVISIONS).map((name) => [name, allowAll(upstream)])),
);

for (const [revision, { unmet, deliberate }] of Object.entries(REVISIONS)) {
  test(`revision ${revision} is judged alike, check by check`, async (t) => {
    const [direct, through] = await Promise.all([
      suite(revision, twin),
      suite(revision, `${door}/mcp/default/${revision}`),
    ]);
    const failing = [...direct].filter(([, { status }]) => status !== "SUCCESS");
    const differences = [...new Set([...direct.keys(), ...through.keys()])].flatMap((name) => {
      const [before, after] = [direct, through].map((one) => one.get(name)?.status ?? "absent");
      if (before === after) return [];
      t.diagnostic(`through the gateway, ${name}: ${through.get(name)?.errorMessage ?? after}`);
      return [`${name}: ${before} -> ${after}`];
    });
    for (const [name, check] of failing) t.diagnostic(`directly, ${name}: ${check.errorMessage}`);
    t.diagnostic(
      `${direct.size} checks, ${direct.size - failing.length} pass directly, ${differences.length} differ`,
    );
    assert.deepEqual(
      { unmet: failing.map(([name]) => name).sort(), differences: differences.sort() },
      { unmet: unmet.toSorted(), differences: Object.keys(deliberate).sort() },
    );
  });
}
