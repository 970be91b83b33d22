// Drives the web console in Chromium, which it finds on PATH.
import { bench } from "./console-bench.ts";
import { button, launch } from "./console-browser.ts";
import { test } from "./console-test.ts";

const USAGE = `usage: node console.ts test TOOLGATE_BINARY [SCREENSHOT_DIR]
       node console.ts bench TOOLGATE_BINARY
       node console.ts decide LINK`;

const [command, target, screenshots] = process.argv.slice(2);
if (!["test", "bench", "decide"].includes(command) || target === undefined) {
  console.error(USAGE);
  process.exit(2);
}

/** Approves the first waiting request, and returns what the page then says. */
async function decide(link: string): Promise<string> {
  const page = await browser.newPage();
  await page.goto(link);
  const error = page.locator("#error");
  const row = page.locator("#rows a").first();
  await row.or(error).waitFor();
  if (!(await error.isVisible())) {
    await row.click();
    await button(page, "Approve").click();
  }
  const said = await page.locator("#error, #status .notice").first().innerText();
  return said.trim().replace(/\s*\n\s*/g, ": ");
}

const browser = await launch();
try {
  if (command === "test") await test(browser, target, screenshots);
  else if (command === "bench") await bench(browser, target);
  else console.log(await decide(target));
} finally {
  await browser.close();
}
