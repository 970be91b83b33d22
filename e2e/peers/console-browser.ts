import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { type Browser, chromium, type Locator, type Page } from "playwright-core";

export function launch(): Promise<Browser> {
  const executablePath = (process.env.PATH ?? "")
    .split(delimiter)
    .map((folder) => join(folder, "chromium"))
    .find(existsSync);
  if (executablePath === undefined) throw new Error("`chromium` is not on PATH");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

export function button(page: Page, name: string): Locator {
  return page.getByRole("button", { name, exact: true });
}

export function row(page: Page, text: string): Locator {
  return page.locator("#rows li", { hasText: text });
}

/** Waits until an element that `selector` matches shows `text`. */
export function shows(page: Page, selector: string, text: string | RegExp): Promise<void> {
  return page.locator(selector, { hasText: text }).first().waitFor();
}

/** Waits until the page has its stream, and has caught up. */
export function live(page: Page): Promise<void> {
  return shows(page, "#connection", /^Live$/);
}
