// Usage: node slack.ts
// A stand-in for Slack's Web API and Socket Mode that enforces the documented limits and errors.
// It prints its URL and exits once stdin closes. Tests watch and steer it under /control.
import { randomUUID } from "node:crypto";
import { createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { text as readText } from "node:stream/consumers";
import { WebSocketServer } from "ws";
import { z } from "zod";

const ACKNOWLEDGE_MS = 3000;
const POST_BURST = 3;
const MAX_SOCKETS = 10;
const MAX_TEXT = 4000;
// Undocumented, but reported against Slack's own SDK.
const MAX_BLOCKS_JSON = 13_000;
const TEAM = "T0TEST";
const APP = "A0TEST";

const plain = (max: number) =>
  z.strictObject({
    type: z.literal("plain_text"),
    text: z.string().min(1).max(max),
    emoji: z.boolean().optional(),
  });
const anyText = (max: number) =>
  plain(max).or(
    z.strictObject({
      type: z.literal("mrkdwn"),
      text: z.string().min(1).max(max),
      verbatim: z.boolean().optional(),
    }),
  );
const id = z.string().max(255).optional();
const style = z.enum(["primary", "danger"]).optional();
const distinct = (ids: (string | undefined)[]) =>
  ids.every((one, index) => one === undefined || ids.indexOf(one) === index);
const Button = z.strictObject({
  type: z.literal("button"),
  text: plain(75),
  action_id: id,
  value: z.string().min(1).max(2000).optional(),
  style,
  confirm: z
    .strictObject({
      title: plain(100).optional(),
      text: anyText(300),
      confirm: plain(30).optional(),
      deny: plain(30).optional(),
      style,
    })
    .optional(),
});
const block = <Type extends string, Shape extends z.ZodRawShape>(type: Type, shape: Shape) =>
  z.strictObject({ type: z.literal(type), block_id: id }).extend(shape);
const Blocks = z
  .array(
    z.discriminatedUnion("type", [
      block("divider", {}),
      block("header", { text: plain(150) }),
      block("context", { elements: z.array(anyText(3000)).min(1).max(10) }),
      block("section", {
        text: anyText(3000).optional(),
        fields: z.array(anyText(2000)).min(1).max(10).optional(),
        expand: z.boolean().optional(),
      }).refine((section) => section.text ?? section.fields, "needs text or fields"),
      block("actions", { elements: z.array(Button).min(1).max(25) }).refine(
        ({ elements }) => distinct(elements.map((button) => button.action_id)),
        "repeats an action_id",
      ),
    ]),
  )
  .max(50)
  .refine((blocks) => distinct(blocks.map((one) => one.block_id)), "repeats a block_id");

type Content = { text: string; blocks: z.infer<typeof Blocks> };
type Message = Content & { channel: string; ts: string; updates: number };
type Args = Record<string, unknown>;
type Failure = { count: number; error?: string; status?: number; retryAfter?: number };

/** Any answer but success. Slack's own errors come with status 200. */
class Refusal extends Error {
  how: { status?: number; retryAfter?: number; details?: string[] };
  constructor(error: string, how: Refusal["how"] = {}) {
    super(error);
    this.how = how;
  }
}

const state = {
  messages: [] as Message[],
  ephemerals: [] as { channel: string; user: string; text: string }[],
  connections: 0,
  unacknowledged: 0,
  rejected: [] as string[],
  posts: 0,
};
const failures = new Map<string, Failure>();
const buckets = new Map<string, { tokens: number; at: number }>();
const tickets = new Set<string>();
const awaited = new Map<string, () => void>();
let sequence = 0;

function timestamp(): string {
  return `${Math.floor(Date.now() / 1000)}.${String(++sequence).padStart(6, "0")}`;
}

function spend(name: string, perSecond: number, burst: number): void {
  const at = performance.now() / 1000;
  const last = buckets.get(name) ?? { tokens: burst, at };
  const tokens = Math.min(burst, last.tokens + (at - last.at) * perSecond);
  if (tokens < 1) {
    const retryAfter = Math.ceil((1 - tokens) / perSecond);
    throw new Refusal("ratelimited", { status: 429, retryAfter });
  }
  buckets.set(name, { tokens: tokens - 1, at });
}

function channelOf({ channel }: Args): string {
  if (typeof channel === "string" && channel !== "" && channel !== "C404") return channel;
  throw new Refusal("channel_not_found");
}

function contentOf(args: Args): Content {
  const text = z.string().default("").parse(args.text);
  const { data: blocks, error } = Blocks.safeParse(args.blocks ?? []);
  if (error) {
    const details = error.issues.map(({ path, message }) => `/${path.join("/")}: ${message}`);
    throw new Refusal("invalid_blocks", { details });
  }
  if (JSON.stringify(blocks).length > MAX_BLOCKS_JSON) throw new Refusal("msg_blocks_too_long");
  if (text.length > MAX_TEXT) throw new Refusal("msg_too_long");
  if (text === "" && blocks.length === 0) throw new Refusal("no_text");
  return { text, blocks };
}

const methods: Record<string, (args: Args) => object> = {
  "apps.connections.open"() {
    const ticket = `/link/?ticket=${randomUUID()}&app_id=${APP}`;
    tickets.add(ticket);
    return { url: `ws://${address()}${ticket}` };
  },
  "chat.postMessage"(args) {
    const channel = channelOf(args);
    const content = contentOf(args);
    spend(`post ${channel}`, 1, POST_BURST);
    const ts = timestamp();
    state.messages.push({ channel, ts, ...content, updates: 0 });
    return { channel, ts, message: { type: "message", ts, ...content } };
  },
  "chat.update"(args) {
    const channel = channelOf(args);
    const message = state.messages.find((one) => one.channel === channel && one.ts === args.ts);
    if (!message) throw new Refusal("message_not_found");
    const content = contentOf(args);
    spend("update", 50 / 60, 50);
    Object.assign(message, content).updates++;
    return { channel, ts: message.ts, text: message.text };
  },
  "chat.postEphemeral"(args) {
    const channel = channelOf(args);
    if (typeof args.user !== "string" || args.user === "") throw new Refusal("user_not_in_channel");
    state.ephemerals.push({ channel, user: args.user, text: contentOf(args).text });
    return { message_ts: timestamp() };
  },
};

function api(method: string, request: IncomingMessage, args: Args): object {
  if (!Object.hasOwn(methods, method)) throw new Refusal("unknown_method");
  if (method === "chat.postMessage") state.posts++;
  const failure = failures.get(method);
  if (failure && failure.count-- > 0) {
    const { status, error = status === 429 ? "ratelimited" : `http_${status}` } = failure;
    throw new Refusal(error, { status, retryAfter: failure.retryAfter });
  }
  const { authorization, "content-type": type } = request.headers;
  const opening = method === "apps.connections.open";
  if (!authorization) throw new Refusal("not_authed");
  if (!/^Bearer (xapp|xoxb)-test$/.test(authorization)) throw new Refusal("invalid_auth");
  if (authorization.includes("xapp") !== opening) throw new Refusal("not_allowed_token_type");
  if (!opening && !type?.startsWith("application/json")) throw new Refusal("invalid_post_type");
  return methods[method](args);
}

const Click = z.object({
  ts: z.string(),
  user: z.string(),
  action_id: z.string(),
  value: z.string().optional(),
});

/** With `value`, the button need not be there: a screen may still show an older message. */
function blockActions({ ts, user, action_id, value }: z.infer<typeof Click>): object {
  const message = state.messages.find((one) => one.ts === ts);
  const button = message?.blocks
    .flatMap((one) =>
      one.type === "actions" ? one.elements.map((b) => ({ ...b, block_id: one.block_id })) : [],
    )
    .find((one) => one.action_id === action_id);
  if (!message || (!button && value === undefined)) {
    throw new Refusal("no such button", { status: 404 });
  }
  const { channel, text, blocks } = message;
  return {
    type: "block_actions",
    api_app_id: APP,
    team: { id: TEAM, domain: "test" },
    user: { id: user, username: user.toLowerCase(), name: user.toLowerCase(), team_id: TEAM },
    container: { type: "message", message_ts: ts, channel_id: channel, is_ephemeral: false },
    channel: { id: channel, name: "approvals" },
    message: { type: "message", bot_id: "B0TEST", team: TEAM, ts, text, blocks },
    trigger_id: randomUUID(),
    actions: [
      {
        type: "button",
        action_id,
        block_id: button?.block_id ?? "generated",
        text: button?.text ?? { type: "plain_text", text: action_id },
        value: value ?? button?.value,
        action_ts: timestamp(),
      },
    ],
  };
}

async function deliver(payload: object): Promise<object> {
  const open = [...sockets.clients].filter((socket) => socket.readyState === socket.OPEN);
  if (open.length === 0) throw new Refusal("no open socket", { status: 503 });
  const envelope_id = randomUUID();
  const envelope = { envelope_id, type: "interactive", accepts_response_payload: false, payload };
  // Slack may choose any connection.
  open[sequence % open.length].send(JSON.stringify(envelope));
  const acknowledged = await new Promise<boolean>((resolve) => {
    awaited.set(envelope_id, () => resolve(true));
    setTimeout(resolve, ACKNOWLEDGE_MS, false);
  });
  awaited.delete(envelope_id);
  if (acknowledged) return {};
  state.unacknowledged++;
  throw new Refusal("not acknowledged", { status: 504 });
}

const controls: Record<string, (args: Args) => object> = {
  "GET /control/state": () => ({ ...state, sockets: sockets.clients.size }),
  "POST /control/click": (args) => deliver(blockActions(Click.parse(args))),
  "POST /control/fail"(args) {
    const { method, ...failure } = z
      .object({
        method: z.enum(Object.keys(methods)),
        count: z.number(),
        error: z.string().optional(),
        status: z.number().optional(),
        retryAfter: z.number().optional(),
      })
      .refine(({ error, status }) => error ?? status, "needs error or status")
      .parse(args);
    failures.set(method, failure);
    return {};
  },
  "POST /control/disconnect"({ abrupt }) {
    for (const socket of sockets.clients) {
      if (abrupt) socket.terminate();
      else socket.send(JSON.stringify({ type: "disconnect", reason: "refresh_requested" }));
      socket.close();
    }
    return {};
  },
};

const server = createServer(async (request, response) => {
  const route = `${request.method} ${request.url}`;
  const method = route.match(/^POST \/api\/(.+)$/)?.[1];
  response.setHeader("content-type", "application/json; charset=utf-8");
  try {
    const args = JSON.parse((await readText(request)) || "{}");
    if (!method && !controls[route]) throw new Refusal("no such route", { status: 404 });
    const answer = method ? api(method, request, args) : await controls[route](args);
    response.end(JSON.stringify({ ok: true, ...answer }));
  } catch (error) {
    const { message, how } =
      error instanceof Refusal
        ? error
        : new Refusal("invalid_arguments", { status: method ? 200 : 400, details: [`${error}`] });
    if (method) state.rejected.push(message);
    if (how.retryAfter !== undefined) response.setHeader("retry-after", how.retryAfter);
    response.statusCode = how.status ?? 200;
    const response_metadata = how.details && { messages: how.details };
    response.end(JSON.stringify({ ok: false, error: message, response_metadata }));
  }
});

const sockets: WebSocketServer = new WebSocketServer({
  server,
  // A URL is good for one connection.
  verifyClient: ({ req }: { req: IncomingMessage }) =>
    tickets.delete(req.url ?? "") && sockets.clients.size < MAX_SOCKETS,
});
sockets.on("connection", (socket) => {
  state.connections++;
  socket.on("error", console.error);
  socket.on("message", (data) => awaited.get(JSON.parse(String(data)).envelope_id)?.());
  const hello = { num_connections: sockets.clients.size, connection_info: { app_id: APP } };
  socket.send(JSON.stringify({ type: "hello", ...hello }));
});
// Slack's pings are how a client tells a quiet connection from a dead one.
setInterval(() => {
  for (const socket of sockets.clients) socket.ping();
}, 10_000);

function address(): string {
  return `127.0.0.1:${(server.address() as AddressInfo).port}`;
}

// Closing idle connections would race with a caller's pool and make tests flaky.
server.keepAliveTimeout = 0;
server.listen(0, "127.0.0.1", () => console.log(`http://${address()}`));
process.stdin.resume().on("end", () => process.exit());
