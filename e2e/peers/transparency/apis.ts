// Stand-ins for the parts of Stripe and GitHub that sdks.ts uses.
import { createServer, type IncomingHttpHeaders } from "node:http";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { listen } from "./harness.ts";

export type Received = { line: string; headers: IncomingHttpHeaders; body: string };
export type Api = { url: string; token: string; received: Received[] };
type Reply = { status?: number; headers?: Record<string, string>; json?: unknown };
type Routes = Record<string, (url: URL, request: Received) => Reply>;

async function serve(token: string, routes: Routes): Promise<Api> {
  const received: Received[] = [];
  const server = createServer(async (incoming, response) => {
    const { method, headers } = incoming;
    const url = new URL(incoming.url ?? "", origin);
    const request = { line: `${method} ${incoming.url}`, headers, body: await text(incoming) };
    received.push(request);
    const reply: Reply =
      headers.authorization?.split(" ")[1] === token
        ? (routes[`${method} ${url.pathname}`]?.(url, request) ?? { status: 404 })
        : { status: 401 };
    const body = reply.json === undefined ? undefined : JSON.stringify(reply.json);
    const compress = body && headers["accept-encoding"]?.includes("gzip");
    if (body) response.setHeader("content-type", "application/json; charset=utf-8");
    if (compress) response.setHeader("content-encoding", "gzip");
    response.writeHead(reply.status ?? 200, reply.headers).end(compress ? gzipSync(body) : body);
  });
  const origin: string = await listen(server);
  return { url: origin, token, received };
}

/** Five items in pages of two. */
function page(after: number): { numbers: number[]; more: boolean } {
  return { numbers: [after + 1, after + 2].filter((n) => n <= 5), more: after + 2 < 5 };
}

export function stripe(): Promise<Api> {
  return serve("sk_test_upstream0123456789", {
    "GET /v1/customers"({ searchParams }) {
      const { numbers, more } = page(Number(searchParams.get("starting_after")?.slice(4) ?? 0));
      const data = numbers.map((n) => ({ id: `cus_${n}`, object: "customer" }));
      return { json: { object: "list", url: "/v1/customers", data, has_more: more } };
    },
    "GET /v2/core/event_destinations"({ pathname, searchParams }) {
      const { numbers, more } = page(Number(searchParams.get("page")));
      const next_page_url = more ? `${pathname}?page=${numbers.at(-1)}` : null;
      return { json: { data: numbers.map((n) => ({ id: `ed_${n}` })), next_page_url } };
    },
    "POST /v1/customers": (_, { body }) => ({
      headers: { "request-id": "req_1" },
      json: { id: "cus_6", name: new URLSearchParams(body).get("name") },
    }),
    "POST /v1/charges": () => ({
      status: 402,
      json: { error: { type: "card_error", code: "card_declined", message: "Declined." } },
    }),
    "POST /v1/refunds": (_, { body }) => ({
      json: { id: "re_1", amount: Number(new URLSearchParams(body).get("amount")) },
    }),
  });
}

export function github(): Promise<Api> {
  const issues: Routes[string] = ({ origin, searchParams }) => {
    const current = Number(searchParams.get("page") ?? 1);
    const { numbers, more } = page(2 * (current - 1));
    // GitHub's links name the repository by its id.
    const link = (n: number, rel: string) =>
      `<${origin}/repositories/7/issues?page=${n}>; rel="${rel}"`;
    const links = more ? [link(current + 1, "next"), link(3, "last")] : [link(1, "first")];
    return { headers: { link: links.join(", ") }, json: numbers.map((number) => ({ number })) };
  };
  const repository: Routes[string] = (_, { headers }) =>
    headers["if-none-match"] === '"v1"'
      ? { status: 304 }
      : { headers: { etag: '"v1"' }, json: { id: 7, name: "shop" } };
  return serve("upstream-token-0123456789", {
    "GET /repos/acme/shop/issues": issues,
    "GET /repositories/7/issues": issues,
    "GET /repos/acme/shop": repository,
    "GET /repositories/7": repository,
    "GET /repos/acme/old": ({ origin }) => ({
      status: 301,
      headers: { location: `${origin}/repositories/7` },
    }),
    "GET /repos/acme/shop/contents/docs%2Fa%20b.md": () => ({ json: { path: "docs/a b.md" } }),
    "GET /repos/acme/gone": () => ({ status: 404, json: { message: "Not Found" } }),
    "POST /repos/acme/shop/issues": (_, { body }) => ({ status: 201, json: JSON.parse(body) }),
    "POST /graphql": () => ({ json: { data: { viewer: { login: "bot" } } } }),
    "DELETE /repos/acme/shop": () => ({ status: 204 }),
  });
}
