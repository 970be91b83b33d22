// Runs each case of console-cases.ts against a gateway of its own, watching what every page does.
import assert from "node:assert/strict";
import { join } from "node:path";
import type { Browser, BrowserContext, BrowserContextOptions, Page } from "playwright-core";
import { live } from "./console-browser.ts";
import { cases } from "./console-cases.ts";
import { Rig } from "./console-rig.ts";

export interface Scene {
  rig: Rig;
  /** Opens a link, by default a new one, in a browser profile of its own. */
  enter(options?: BrowserContextOptions, link?: string): Promise<Page>;
  /** Enters, and waits until the queue is live. */
  queue(options?: BrowserContextOptions): Promise<Page>;
  /** Saves a screenshot, if they were asked for. */
  shot(page: Page, name: string): Promise<void>;
}

/** Notes in `faults` whatever no page may ever do. */
function police(context: BrowserContext, origin: string, faults: string[]): void {
  context.on("request", (request) => {
    if (new URL(request.url()).origin !== origin) faults.push(`requested ${request.url()}`);
  });
  context.on("console", (message) => {
    if (/Content.Security.Policy/i.test(message.text())) faults.push(message.text());
  });
  context.on("weberror", (error) => faults.push(`threw ${error.error()}`));
  context.on("dialog", (dialog) => {
    faults.push(`opened the dialog ${dialog.message()}`);
    return dialog.dismiss();
  });
}

async function run(browser: Browser, rig: Rig, name: string, folder?: string): Promise<void> {
  const faults: string[] = [];
  const scene: Scene = {
    rig,
    async enter(options, link) {
      const url = link ?? (await rig.link());
      const viewport = { width: 1200, height: 860 };
      const context = await browser.newContext({ viewport, ...options });
      police(context, new URL(url).origin, faults);
      const page = await context.newPage();
      await page.goto(url);
      return page;
    },
    async queue(options) {
      const page = await scene.enter(options);
      await live(page);
      return page;
    },
    async shot(page, file) {
      // Hiding the caret would inject a style, which the policy forbids.
      if (folder) await page.screenshot({ path: join(folder, `${file}.png`), caret: "initial" });
    },
  };
  try {
    await rig.start();
    await cases[name](scene);
    assert.deepEqual(faults, []);
  } finally {
    await Promise.all(browser.contexts().map((context) => context.close()));
    await rig.close();
  }
}

export async function test(browser: Browser, binary: string, screenshots?: string): Promise<void> {
  // When a case fails, its waiting agent fails too, and that must not end the other cases.
  process.on("unhandledRejection", (error) => {
    console.error(error);
    process.exitCode = 1;
  });
  for (const name of Object.keys(cases)) {
    try {
      await run(browser, new Rig(binary), name, screenshots);
      console.log(`ok: ${name}`);
    } catch (error) {
      console.error(`FAILED: ${name}\n`, error);
      process.exitCode = 1;
    }
  }
}
