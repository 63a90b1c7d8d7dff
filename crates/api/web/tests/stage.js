// A cluster of stand-ins that lasts for one test, and ways to look at its page.

import assert from "node:assert/strict";
import { isDeepStrictEqual } from "node:util";
import { visit } from "./browser.js";
import { Cluster, eventually } from "./cluster.js";

export async function staged(context, config, nodes) {
  const scheduling = { node_timeout: "1d", ...config.scheduling };
  const cluster = await Cluster.start({ ...config, scheduling });
  context.after(() => cluster.stop());
  await cluster.join(nodes);
  return {
    cluster,
    /** Its tasks run until they are stopped. */
    submit: (job, token) => cluster.submit({ command: ["work"], ...job }, token),
    async configure(changes) {
      cluster.write("next.json", JSON.stringify({ ...config, scheduling, ...changes }));
      await cluster.allot(["config", "apply", "next.json"]);
    },
    async open(path, options) {
      const page = await visit(await cluster.allot(["open"]), options);
      await page.locator("main h1").waitFor();
      await page.goto(`${cluster.url}/#/${path}`);
      return page;
    },
  };
}

/** Waits until `read` gives what is expected. */
export async function shows(read, expected) {
  let last;
  const matches = async () => {
    last = await read();
    return isDeepStrictEqual(last, expected);
  };
  await eventually(matches).catch(() => assert.deepEqual(last, expected));
}

/** The texts of the rows in the card with that title, with one space between their words. */
export async function rowsOf(page, title) {
  const card = page.locator(".card", { has: page.getByRole("heading", { name: title }) });
  const texts = await card.locator("tbody tr, li").allInnerTexts();
  return texts.map((text) => text.replace(/\s+/g, " ").trim());
}

/** The colours of a bar's parts. */
export const partsOf = (place) => () =>
  place.locator(".meter i").evaluateAll((all) => all.map((own) => own.dataset.state));

/** None of the texts is broken across lines. */
export async function unbroken(texts) {
  const lines = (all) => all.map((own) => own.getClientRects().length);
  assert.deepEqual([...new Set(await texts.evaluateAll(lines))], [1]);
}

/** Nothing is cut off, and nothing has to be scrolled to sideways. */
export async function fits(page) {
  const cut = (all) =>
    all.filter((own) => own.scrollWidth > own.clientWidth).map((own) => own.textContent);
  assert.deepEqual(await page.locator("html, .table, td, td a").evaluateAll(cut), []);
}
