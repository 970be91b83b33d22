// Usage: node sdks.ts PATH_OF_TOOLGATE
// The official Stripe and GitHub SDKs must work through the gateway, given its address and a key.
import assert from "node:assert/strict";
import { hash, randomBytes } from "node:crypto";
import { test } from "node:test";
import { Octokit } from "@octokit/rest";
import Stripe from "stripe";
import * as apis from "./apis.ts";
import { approve, gateway, KEY, pending } from "./harness.ts";

const [stripeApi, githubApi] = await Promise.all([apis.stripe(), apis.github()]);
const policy = (name: string, { url }: apis.Api, held: object) => ({
  upstream: { protocol: "HTTP", url, auth: { bearer: { secretRef: { name, key: "token" } } } },
  rules: [
    { name: "all", methods: ["GET", "POST", "DELETE"] },
    { name: "held", ...held, requireApproval: true },
    { name: "denied", methods: ["DELETE"], paths: ["/v1/customers/*", "/orgs/*"], allow: false },
  ],
});
// Stripe's SDK has no setting for a base path, so its agent has only that policy.
const STRIPE_KEY = `agt_${randomBytes(32).toString("hex")}`;
const door = await gateway(
  {
    stripe: {
      ...policy("stripe", stripeApi, { methods: ["POST"], paths: ["/v1/refunds"] }),
      agents: [{ name: "refund-bot", keySha256: hash("sha256", STRIPE_KEY) }],
    },
    github: policy("github", githubApi, { methods: ["DELETE"] }),
  },
  { stripe: stripeApi.token, github: githubApi.token },
);
const githubDoor = `${door}/http/default/github`;

function stripeAt(base: string, key: string): Stripe {
  const { hostname, port } = new URL(base);
  return new Stripe(key, { host: hostname, port, protocol: "http" });
}

function octokitAt(baseUrl: string, auth: string): Octokit {
  const quiet = () => {};
  return new Octokit({
    baseUrl,
    auth,
    log: { debug: quiet, info: quiet, warn: quiet, error: quiet },
  });
}

/** The gateway's own headers, and one that holds a timing. */
const VARYING = ["authorization", "accept-encoding", "connection", "x-stripe-client-telemetry"];

/** Checks that the SDK gets `expected` on both paths, and that the API gets the same requests. */
function comparing<Sdk>(
  name: string,
  api: apis.Api,
  at: (base: string, key: string) => Sdk,
  base: string,
  key: string,
) {
  const requests = () =>
    api.received.splice(0).map(({ line, body, headers }) => {
      assert(!JSON.stringify(headers).includes(key), "the agent's key reached the API");
      const kept = Object.entries(headers).filter(([name]) => !VARYING.includes(name));
      return { line, body, headers: Object.fromEntries(kept) };
    });
  return (feature: string, use: (sdk: Sdk) => Promise<unknown>, expected: unknown) =>
    test(`${name}: ${feature}`, async () => {
      requests();
      assert.deepEqual(await use(at(api.url, api.token)), expected);
      const direct = requests();
      assert.deepEqual(await use(at(base, key)), expected);
      assert.deepEqual(requests(), direct);
    });
}

/** The call fails with 428 and joins one request however often it is made; approved, it runs once. */
async function holdAndApprove<T>(api: apis.Api, call: () => Promise<T>, error: object): Promise<T> {
  api.received.length = 0;
  await assert.rejects(call, error);
  await assert.rejects(call, error);
  const waiting = await pending();
  assert.deepEqual([waiting.length, api.received.length], [1, 0]);
  await approve(waiting[0]);
  const result = await call();
  assert.equal(api.received.length, 1);
  return result;
}

const ids = async (list: AsyncIterable<{ id: string }>) => {
  const found = [];
  for await (const { id } of list) found.push(id);
  return found.join();
};
const stripe = comparing("stripe", stripeApi, stripeAt, door, STRIPE_KEY);
stripe("pages by cursor", (sdk) => ids(sdk.customers.list()), "cus_1,cus_2,cus_3,cus_4,cus_5");
stripe(
  "pages by URL",
  (sdk) => ids(sdk.v2.core.eventDestinations.list()),
  "ed_1,ed_2,ed_3,ed_4,ed_5",
);
stripe(
  "sends a nested form",
  async (sdk) => {
    const params = {
      name: "Zoë & Co",
      metadata: { order: "a+b" },
      preferred_locales: ["de", "fr"],
    };
    const made = await sdk.customers.create(params, {
      idempotencyKey: "1",
      stripeAccount: "acct_1",
    });
    return [made.name, made.lastResponse.requestId];
  },
  ["Zoë & Co", "req_1"],
);
stripe(
  "gets the API's own error",
  (sdk) =>
    sdk.charges.create({ amount: 5 }, { idempotencyKey: "2" }).catch((e) => [e.type, e.code]),
  ["StripeCardError", "card_declined"],
);
test("stripe: a held call runs once when approved and repeated", async () => {
  const sdk = stripeAt(door, STRIPE_KEY);
  const refund = () => sdk.refunds.create({ charge: "ch_1", amount: 500 });
  assert.equal((await holdAndApprove(stripeApi, refund, { statusCode: 428 })).amount, 500);
});
test("stripe: a hold and a refusal explain themselves", async () => {
  const sdk = stripeAt(door, STRIPE_KEY);
  await assert.rejects(sdk.customers.del("cus_1"), { statusCode: 403, message: /denied/ });
  const hold = await sdk.refunds.create({ charge: "ch_2" }).catch((error) => error);
  await approve((await pending())[0]);
  assert.match(hold.message, /approv/);
});

const shop = { owner: "acme", repo: "shop" };
const github = comparing("github", githubApi, octokitAt, githubDoor, KEY);
github(
  "pages by Link",
  async (sdk) => (await sdk.paginate(sdk.issues.listForRepo, shop)).map(({ number }) => number),
  [1, 2, 3, 4, 5],
);
github(
  "follows a renamed repository",
  async (sdk) => (await sdk.repos.get({ ...shop, repo: "old" })).data.name,
  "shop",
);
github(
  "revalidates by ETag",
  async (sdk) => {
    const headers = { "if-none-match": (await sdk.repos.get(shop)).headers.etag };
    return sdk.repos.get({ ...shop, headers }).catch((error) => error.status);
  },
  304,
);
github(
  "encodes a slash in a path",
  async (sdk) => (await sdk.repos.getContent({ ...shop, path: "docs/a b.md" })).data,
  { path: "docs/a b.md" },
);
github(
  "sends JSON",
  async (sdk) => (await sdk.issues.create({ ...shop, title: "Größe", labels: ["bug"] })).data,
  { title: "Größe", labels: ["bug"] },
);
github("sends GraphQL", (sdk) => sdk.graphql("{ viewer { login } }"), { viewer: { login: "bot" } });
github(
  "gets the API's own error",
  (sdk) => sdk.repos.get({ ...shop, repo: "gone" }).catch((e) => [e.status, e.message]),
  [404, "Not Found"],
);
test("github: a held call runs once when approved and repeated", async () => {
  const remove = () => octokitAt(githubDoor, KEY).repos.delete(shop);
  const held = { status: 428, message: /approv/ };
  assert.equal((await holdAndApprove(githubApi, remove, held)).status, 204);
});
test("github: a refusal explains itself", async () => {
  const sdk = octokitAt(githubDoor, KEY);
  await assert.rejects(sdk.orgs.delete({ org: "acme" }), { status: 403, message: /denied/ });
});
