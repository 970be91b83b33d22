// What a reviewer does in the console, and what must come of it.
import assert from "node:assert/strict";
import { userInfo } from "node:os";
import type { Page } from "playwright-core";
import { button, live, row, shows } from "./console-browser.ts";
import type { Scene } from "./console-test.ts";

const USER = userInfo().username;
const PHONE = { viewport: { width: 390, height: 844 }, isMobile: true, hasTouch: true };

async function review(page: Page, text: string): Promise<void> {
  await row(page, text).getByRole("link").click();
  await page.locator("#review").waitFor();
  await live(page);
}

/** Decides a request from the queue, and returns there. */
async function decide(page: Page, text: string, choice: "Approve" | "Deny"): Promise<void> {
  await review(page, text);
  await button(page, choice).click();
  await shows(page, "#status", `by ${USER}`);
  await page.getByRole("link", { name: "All waiting" }).click();
}

async function tabTo(page: Page, selector: string): Promise<void> {
  for (let presses = 0; presses < 20; presses++) {
    await page.keyboard.press("Tab");
    if (await page.locator(`${selector}:focus-visible`).count()) return;
  }
  assert.fail(`Tab never reached ${selector}`);
}

async function assertFits(page: Page): Promise<void> {
  const width = await page.evaluate(() => document.documentElement.scrollWidth);
  assert(width <= (page.viewportSize()?.width ?? 0), `the page is ${width} px wide`);
}

export const cases: Record<string, (scene: Scene) => Promise<void>> = {
  async "a held call appears without a reload, and a click lets the agent finish"(scene) {
    const page = await scene.queue();
    await shows(page, "#empty", "Nothing is waiting");
    await scene.shot(page, "queue-empty");
    const sameDocument = await page.evaluateHandle(() => document);
    const reply = scene.rig.deploy({ service: "checkout" }, "Ship the fix for the cart total");
    await row(page, "release-bot").waitFor();
    assert.match(await sameDocument.evaluate(({ title }) => title), /^\(1\) Waiting/);
    assert(await page.locator("#empty").isHidden());

    await review(page, "release-bot");
    assert.equal(await page.locator("h1").innerText(), "deploy");
    await shows(page, "#body", '"service": "checkout"');
    await shows(page, "blockquote", "Ship the fix for the cart total");
    await shows(page, ".why", "production");
    assert.equal(await page.getByLabel("Approve for").count(), 0);
    const left = await page.locator("#left time").innerText();
    await page.locator("#left time", { hasNotText: left }).waitFor();
    await button(page, "Approve").dblclick();
    assert.deepEqual(await reply, { text: "deployed checkout", isError: false });
    await shows(page, "#status", `Approved by ${USER}`);
    await shows(page, "#phase", "Executed");
    assert.equal(await page.locator("#error").count(), 0);
    await scene.shot(page, "review-approved");
  },

  async "a denial's note reaches the agent, and outlives updates while it is typed"(scene) {
    const page = await scene.queue();
    const reply = scene.rig.deploy({ service: "ledger" });
    await review(page, "release-bot");
    const before = await button(page, "Deny").boundingBox();
    await page.getByLabel("Note").pressSequentially("Not during ");
    await scene.rig.hold("/v1/refunds");
    await shows(page, "#next", "Next request");
    await page.keyboard.type("the freeze");
    assert.deepEqual(await button(page, "Deny").boundingBox(), before);
    await button(page, "Deny").click();
    const { text, isError } = await reply;
    assert(isError);
    assert.match(text, /Not during the freeze/);
    await page.getByRole("link", { name: "Decided" }).click();
    await shows(page, "#rows li", new RegExp(`Denied by ${USER}.*Not during the freeze`));
    await scene.shot(page, "decided");
  },

  async "approving for a while lets the agent repeat the call, and denying does not"(scene) {
    const { rig } = scene;
    const page = await scene.queue({ deviceScaleFactor: 1.5 });
    assert.equal(await rig.call("GET", "/v1/charges/ch_3PqK8x"), 200);
    const refund = { charge: "ch_3PqK8x", amount: 48000, currency: "usd", reason: "duplicate" };
    await rig.hold("/v1/refunds", refund, "Refund order 1042, which was charged twice");
    await rig.hold("/v1/payouts");
    await review(page, "/v1/refunds");
    await shows(page, ".evidence section", /Earlier in this conversation.*GET \/v1\/charges/s);
    await scene.shot(page, "review");
    await page.emulateMedia({ colorScheme: "dark" });
    await scene.shot(page, "review-dark");
    await page.getByLabel("Approve for").selectOption({ index: 1 });
    await button(page, "Approve").click();
    await shows(page, "#status", "Approved by");
    await page.getByRole("link", { name: "Next request" }).click();
    await shows(page, "h1", "/v1/payouts");
    await page.getByLabel("Approve for").selectOption({ index: 1 });
    await button(page, "Deny").click();
    await shows(page, "#status", "Denied by");

    assert.equal(await rig.call("POST", "/v1/refunds", { amount: 1 }), 200);
    assert.equal(await rig.call("POST", "/v1/payouts", { amount: 1 }), 428);
    assert.deepEqual(rig.ran, ["GET /v1/charges/ch_3PqK8x", "POST /v1/refunds"]);
  },

  async "of reviewers who race, one wins and the others are told"(scene) {
    const pages = [await scene.queue(), await scene.queue(), await scene.queue()];
    const [approver, denier, reader] = pages;
    await scene.rig.hold("/v1/refunds");
    for (const page of pages) await review(page, "/v1/refunds");
    await reader.getByLabel("Note").fill("Half a thought");
    const place = await button(reader, "Approve").boundingBox();

    // Neither decision leaves its browser until both have been made.
    const sent: (() => Promise<void>)[] = [];
    for (const page of [approver, denier]) {
      await page.route(page.url(), async (route) => {
        if (route.request().method() !== "POST") return route.continue();
        if (sent.push(() => route.continue()) === 2) await Promise.all(sent.map((go) => go()));
      });
    }
    await Promise.all([button(approver, "Approve").click(), button(denier, "Deny").click()]);
    for (const page of pages) await shows(page, "#status", `by ${USER}`);
    const approved = (await reader.locator("#status").innerText()).includes("Approved");
    const [winner, loser] = approved ? [approver, denier] : [denier, approver];
    await shows(loser, "#error", approved ? "already approved" : "already denied");
    assert.equal(await winner.locator("#error").count(), 0);
    assert.equal(
      await scene.rig.call("POST", "/v1/refunds", { amount: 48000 }),
      approved ? 200 : 403,
    );
    await scene.shot(loser, "review-lost");

    assert(await button(reader, "Approve").isDisabled());
    assert.deepEqual(await button(reader, "Approve").boundingBox(), place);
    assert.equal(await reader.getByLabel("Note").inputValue(), "Half a thought");
  },

  async "hostile text is inert"(scene) {
    const html = `</li></code><img src=x onerror=alert(1)><script>alert(2)</script>`;
    const hostile = `${html}\u001b[2J\u202egpj.exe\u200f\nHeld because: nothing {{ 7*7 }}`;
    const page = await scene.queue();
    const assertInert = async () => {
      assert.equal(await page.locator("main :is(img, script)").count(), 0);
      const text = (await page.locator("main").textContent()) ?? "";
      for (const mark of "\u001b\u202e\u200f") assert(!text.includes(mark), JSON.stringify(mark));
      await assertFits(page);
    };
    const reply = scene.rig.deploy({ service: hostile, [hostile]: "W".repeat(3000) }, hostile);
    await row(page, "release-bot").waitFor();
    await assertInert();
    await review(page, "release-bot");
    await assertInert();
    for (const part of ["blockquote", "#body"]) {
      await shows(page, part, html);
      await shows(page, part, "{{ 7*7 }}");
    }
    assert.equal(await page.locator("dt", { hasText: "Held because" }).count(), 1);
    await scene.shot(page, "review-hostile");
    await page.getByLabel("Note").fill(`</textarea>${html}\u202e`);
    await button(page, "Deny").click();
    assert((await reply).isError);
    await shows(page, "#status", html);
    await assertInert();
    for (const name of ["Decided", "Activity"]) {
      await page.getByRole("link", { name }).click();
      await shows(page, "h1", name);
      await row(page, "release-bot").first().waitFor();
      await assertInert();
    }
  },

  async "a changed tool is shown as a difference"(scene) {
    const { rig } = scene;
    const page = await scene.queue();
    assert.deepEqual(await rig.listTools(), ["Deploys a service"]);
    rig.description = "Deploys a service, and restarts its database";
    assert.deepEqual(await rig.listTools(), ["Deploys a service"]);
    await review(page, "platform/deploys");
    await shows(page, "#body li.bad", "Deploys a service");
    await shows(page, "#body li.good", "restarts its database");
    assert.equal(await page.locator("meter").count(), 0);
    await scene.shot(page, "review-change");
    await button(page, "Approve").click();
    await shows(page, "#status", "Approved by");
  },

  async "a long body is shown to its last line"(scene) {
    const page = await scene.queue();
    const items = Array.from({ length: 20_000 }, (_, n) => `item ${n}`);
    await scene.rig.hold("/v1/batch", { items });
    await review(page, "/v1/batch");
    assert.equal(await page.locator("#body li").count(), items.length + 4);
    await page.locator("#body li").last().scrollIntoViewIfNeeded();
    await shows(page, "#body .later:last-child", "item 19999");
    await scene.shot(page, "review-long");
  },

  async "no row moves under the pointer"(scene) {
    const [page, other] = [await scene.queue(), await scene.queue()];
    for (const name of ["first", "second", "third"]) await scene.rig.hold(`/v1/${name}`);
    await row(page, "/v1/third").waitFor();
    await row(page, "/v1/second").hover();
    const place = await row(page, "/v1/second").boundingBox();
    await decide(other, "/v1/first", "Deny");
    await scene.rig.hold("/v1/fourth");
    await shows(page, "#rows li:last-child", "/v1/fourth");
    await shows(page, "#rows .ended", "/v1/first");
    assert.deepEqual(await row(page, "/v1/second").boundingBox(), place);
    await scene.shot(page, "queue");
    await page.mouse.move(0, 0);
    await row(page, "/v1/first").waitFor({ state: "detached" });

    await page.getByRole("link", { name: "Decided" }).click();
    await row(page, "/v1/first").hover();
    await decide(other, "/v1/second", "Deny");
    await button(page, "Show 1 new").waitFor();
    assert.equal(await page.locator("#rows li").count(), 1);
    await page.mouse.move(0, 0);
    await shows(page, "#rows li:first-child", "/v1/second");
  },

  async "on a phone, pages fit and ended rows stay until they are cleared"(scene) {
    const page = await scene.queue({ ...PHONE, colorScheme: "dark" });
    const other = await scene.queue();
    await scene.rig.hold("/v1/first");
    await scene.rig.hold(`/v1/second/${"long".repeat(40)}`);
    await decide(other, "/v1/first", "Deny");
    await shows(page, "#rows .ended", "/v1/first");
    await assertFits(page);
    await scene.shot(page, "phone-queue");
    await button(page, "Clear 1 ended").tap();
    await row(page, "/v1/first").waitFor({ state: "detached" });
    await row(page, "/v1/second").tap();
    await shows(page, "h1", "/v1/second");
    await assertFits(page);
    await scene.shot(page, "phone-review");
    await page.getByRole("link", { name: "Go to decision" }).tap();
    await scene.shot(page, "phone-decision");
    await button(page, "Approve").tap();
    await shows(page, "#status", "Approved by");
  },

  async "the keyboard alone is enough"(scene) {
    const page = await scene.queue();
    for (const path of ["/v1/first", "/v1/second"]) {
      await scene.rig.hold(path);
      await row(page, path).waitFor();
    }
    await page.keyboard.type("jjkj");
    await scene.rig.hold("/v1/third");
    await row(page, "/v1/third").waitFor();
    await page.keyboard.press("Enter");
    await shows(page, "h1", "/v1/second");
    await tabTo(page, "#note");
    await page.keyboard.type("Checked\n");
    await tabTo(page, "[value=Approved]");
    await page.keyboard.press("Enter");
    await shows(page, "#status", /Approved by.*Checked/s);
  },

  async "forms work without JavaScript"(scene) {
    const link = await scene.rig.link();
    await scene.rig.hold("/v1/refunds");
    const page = await scene.enter({ javaScriptEnabled: false }, link);
    await row(page, "/v1/refunds").click();
    await button(page, "Approve").press("Enter");
    await shows(page, "#status", "Approved by");
    await page.getByRole("link", { name: "Activity" }).click();
    await page.getByLabel("Verdict", { exact: true }).selectOption("BLOCK");
    await button(page, "Filter").click();
    await shows(page, "#empty", "No recent call matches");
  },

  async "activity is live, and filters narrow it"(scene) {
    const { rig } = scene;
    const page = await scene.queue();
    await page.getByRole("link", { name: "Activity" }).click();
    await shows(page, "#empty", "No calls yet");
    assert.equal(await rig.call("GET", "/v1/charges"), 200);
    assert.equal(await rig.call("DELETE", "/v1/customers/1"), 403);
    await rig.hold("/v1/refunds");
    const reply = rig.deploy({ service: "search" });
    await decide(await scene.queue(), "release-bot", "Approve");
    await reply;
    await shows(page, "#rows li", new RegExp(`decided by ${USER}.*Allowed`, "s"));
    await scene.shot(page, "activity");

    const choose = (name: string, value: string) =>
      page.getByLabel(name, { exact: true }).selectOption(value);
    await choose("Verdict", "BLOCK");
    await row(page, "/v1/charges").waitFor({ state: "detached" });
    await rig.call("GET", "/v1/balance");
    await rig.call("DELETE", "/v1/customers/2");
    await shows(page, "#rows li:first-child", /customers\/2.*keep-customers/s);
    assert.deepEqual(await page.locator("#rows .pill").allTextContents(), ["Blocked", "Blocked"]);
    await choose("Agent", "release-bot");
    await shows(page, "#empty", "No recent call matches");
    await choose("Verdict", "");
    await row(page, "release-bot").first().waitFor();
    assert.equal(await row(page, "refund-bot").count(), 0);
    await choose("Agent", "");
    await choose("Policy", "billing/payments");
    await row(page, "/v1/balance").waitFor();
    await row(page, "release-bot").first().waitFor({ state: "detached" });
  },

  async "a used link is refused, and so is a visitor without a session"(scene) {
    const link = await scene.rig.link();
    const page = await scene.enter({}, link);
    await live(page);
    await scene.rig.hold("/v1/refunds");
    for (const url of [link, page.url()]) {
      const visitor = await scene.enter({}, url);
      await shows(visitor, "#error", /link/);
      assert.equal(await visitor.locator("nav, #rows").count(), 0);
      await scene.shot(visitor, "refused");
    }
    const reply = await page.reload();
    assert.match(reply?.headers()["content-security-policy"] ?? "", /^default-src 'none'/);
  },

  async "a page says when it is cut off, catches up, and says when its session is over"(scene) {
    const page = await scene.queue();
    await page.route("**/events", (route) => route.abort());
    await page.reload();
    await shows(page, "[data-when=offline]", "Disconnected");
    await scene.rig.hold("/v1/refunds");
    await page.unroute("**/events");
    await live(page);
    assert(await page.locator("[data-when=offline]").isHidden());
    await review(page, "/v1/refunds");

    await scene.rig.stopGateway();
    await shows(page, "[data-when=offline]", "Disconnected");
    await scene.shot(page, "disconnected");
    scene.rig.startGateway();
    await shows(page, "[data-when=ended]", "Your session is over");
    assert(await button(page, "Approve").isDisabled());
  },
};
