import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";

/** Serves on a free loopback port, prints the MCP URL, and exits once stdin closes. */
export function listen(
  handle: (request: IncomingMessage, response: ServerResponse) => Promise<void>,
  cleanUp: () => Promise<unknown>,
): void {
  const server = createServer((request, response) => {
    handle(request, response).catch((error: unknown) => {
      console.error(error);
      response.destroy();
    });
  });
  // Closing idle connections would race with a caller's pool and make tests flaky.
  server.keepAliveTimeout = 0;
  server.listen(0, "127.0.0.1", () => {
    console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}/mcp`);
  });
  // The pipe closes however the test ends, so even a killed test leaves nothing running.
  process.stdin.resume().on("end", () => cleanUp().finally(() => process.exit()));
}
