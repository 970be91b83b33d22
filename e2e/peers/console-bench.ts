// How soon the console shows a new request, and how fast it loads a long queue.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import type { Browser, Page } from "playwright-core";
import { live } from "./console-browser.ts";
import { Rig } from "./console-rig.ts";

const SAMPLES = 100;
const QUEUE = 1000;

function report(what: string, samples: number[]): void {
  const sorted = samples.toSorted((a, b) => a - b);
  const at = (share: number) => sorted[Math.ceil(share * sorted.length) - 1].toFixed(0);
  console.log(`| ${what} | ${at(0.5)} | ${at(0.99)} |`);
}

/** From the agent's sending of a call to the end of the first frame that has its row. */
async function arrival(rig: Rig, page: Page, n: number): Promise<number> {
  const watch = await page.evaluateHandle(() => ({
    shown: new Promise<number>((resolve) => {
      const observer = new MutationObserver(() => {
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(Date.now())));
      });
      observer.observe(document.getElementById("rows") as Node, { childList: true });
    }),
  }));
  const sent = Date.now();
  await rig.hold(`/v1/refunds/${n}`);
  return (await watch.evaluate(({ shown }) => shown)) - sent;
}

/** From the start of the navigation until the page is painted, whole, and its script has run. */
async function load(page: Page): Promise<number> {
  await page.reload();
  await live(page);
  assert.equal(await page.locator("#rows li").count(), QUEUE);
  return page.evaluate(() => {
    const [navigation] = performance.getEntriesByType("navigation");
    const [paint] = performance.getEntriesByName("first-contentful-paint");
    return Math.max(navigation.duration, paint.startTime);
  });
}

export async function bench(browser: Browser, binary: string): Promise<void> {
  const rig = new Rig(binary);
  try {
    await rig.start();
    const page = await browser.newPage();
    await page.goto(await rig.link());
    await live(page);

    const arrivals: number[] = [];
    for (let n = 0; n < SAMPLES; n++) {
      await sleep(100);
      arrivals.push(await arrival(rig, page, n));
    }
    report("Console: a held call appears in the open queue", arrivals);

    for (let n = SAMPLES; n < QUEUE; n++) await rig.hold(`/v1/refunds/${n}`);
    await page.locator(`#rows li:nth-child(${QUEUE})`).waitFor();
    const loads: number[] = [];
    for (let n = 0; n < SAMPLES; n++) loads.push(await load(page));
    report(`Console: a queue of ${QUEUE.toLocaleString("en")} loads`, loads);
  } finally {
    await rig.close();
  }
}
