// Usage: node everything.ts
// The official server-everything, unchanged but for its address: it would listen on every interface.
import { Server } from "node:http";
import type { AddressInfo } from "node:net";

const listen = Server.prototype.listen;
Server.prototype.listen = function (this: Server) {
  const announce = () =>
    console.log(`http://127.0.0.1:${(this.address() as AddressInfo).port}/mcp`);
  return Reflect.apply(listen, this, [0, "127.0.0.1", announce]);
};
await import(
  import.meta.resolve("@modelcontextprotocol/server-everything/dist/transports/streamableHttp.js")
);
