// One Chromium for the tests of the file that imports this. A test fails if its page goes wrong.

import assert from "node:assert/strict";
import { after, afterEach, before } from "node:test";
import { launchBrowser } from "./cluster.js";

export const MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>";
export const PHONE = { viewport: { width: 360, height: 740 } };

let browser;
/** Script errors, breaches of the policy, stray dialogs and requests to elsewhere. */
let faults = [];

before(async () => {
  browser = await launchBrowser();
});

afterEach(async () => {
  await Promise.all(browser.contexts().map((context) => context.close()));
  const found = faults;
  faults = [];
  assert.deepEqual(found, []);
});

after(() => browser?.close());

/** Opens a link in a browser that has no session yet, and agrees to whatever the page asks. */
export async function visit(link, options) {
  const page = await (await browser.newContext(options)).newPage();
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on(
    "console",
    (line) => /Content Security|Trusted/.test(line.text()) && faults.push(line.text()),
  );
  page.on("request", (own) => own.url().startsWith(new URL(link).origin) || faults.push(own.url()));
  page.on("dialog", (own) =>
    own.type() === "confirm" ? own.accept() : faults.push(own.message()),
  );
  await page.goto(link);
  return page;
}

/** Drops the faults that a test has caused on purpose. */
export function excuse(text) {
  faults = faults.filter((fault) => !fault.includes(text));
}

/** Waits for a text in a page, or in a part of one. */
export const sees = (page, text) => page.getByText(text).first().waitFor();

/** A shell command that waits until the cluster has written the file `gate`. */
export const hold = (gate) => `while [ ! -e ${gate} ]; do sleep 0.1; done`;
