// The overview's charts, and what is used beside what is held.

import assert from "node:assert/strict";
import { test } from "node:test";
import { PHONE, sees } from "./browser.js";
import { measure } from "./measuring.js";
import { fits, rowsOf, shows, staged, unbroken } from "./stage.js";

/** Answers with a full period, in which `early` ran only before the last hour. */
async function withHistory(page, change = (times) => times) {
  await page.route("**/api/v1/history*", (route) => {
    const isDay = route.request().url().includes("span=1d");
    const now = Date.now() / 1000;
    const times = change(
      Array.from({ length: 721 }, (_, index) => now - (720 - index) * (isDay ? 120 : 5)),
    );
    const figures = [...times.keys()];
    const line = (name) => ({ name, cpu: figures, gpu: [], memory: [], waiting_tasks: [] });
    return route.fulfill({
      json: { times, queues: (isDay ? ["early", "late"] : ["late"]).map(line) },
    });
  });
  await page.reload();
  await sees(page, "late");
}

const NODE = { name: "n1", resources: { cpu: 8, memory: "64Gi", gpu: 4 } };
const figure = (page) => () =>
  page.locator(".legend li", { hasText: "late" }).locator("b").first().innerText();

test("a chart keeps its colours in another period, dates a day, and follows keys", async (context) => {
  const page = await (await staged(context, {}, [NODE])).open("");
  await withHistory(page);
  const colour = (name) =>
    page.locator(".legend li", { hasText: name }).locator("i").first().getAttribute("data-colour");
  const before = await colour("late");
  await page.getByRole("button", { name: "Day" }).click();
  assert.notEqual(await colour("early"), before);
  assert.equal(await colour("late"), before);
  assert.match(await page.locator(".times span").first().innerText(), /^\S+ \d+, \d\d:\d\d$/);

  await page.getByRole("slider").first().focus();
  for (const [key, index] of [
    ["Home", 0],
    ["ArrowRight", 19],
    ["Shift+ArrowRight", 20],
    ["End", 720],
  ]) {
    await page.keyboard.press(key);
    await shows(figure(page), String(index));
    await sees(page.locator(".cursor"), /\d+, \d\d:\d\d/);
  }
  await page.keyboard.press("Escape");
  await shows(() => page.locator(".cursor").count(), 0);
});

test("a finger leaves a cursor, and no area crosses a time at which no server ran", async (context) => {
  const page = await (await staged(context, {}, [NODE])).open("", { ...PHONE, hasTouch: true });
  // Older samples may lie further apart, which is no gap.
  await withHistory(page, (times) =>
    times.filter((_, index) => (index < 240 ? index % 24 === 0 : index < 400 || index > 500)),
  );
  const plot = page.getByRole("slider").first();
  assert.equal(await plot.locator("polygon").count(), 2);
  await plot.tap({ position: { x: 1, y: 50 } });
  await shows(figure(page), "0");
  await plot.locator(".cursor b").waitFor();
  await fits(page);
});

test("a starved queue leads to its partition's jobs, and a short rest of GPUs goes unsaid", async (context) => {
  const { open } = await staged(context, {}, [NODE]);
  const page = await open("");
  const answer = (route, change) =>
    page.route(route, async (own) => {
      const response = await own.fetch();
      await own.fulfill({ response, json: { ...(await response.json()), ...change } });
    });
  const where = { queue: "lab", partition: "gpu" };
  const attention = [{ code: "queue_under_guarantee", message: "lab waits", ...where }];
  const holder = { user: "ada", gpu: { busy: 0, held: 2000 }, gpus_idle_for: "20s", ...where };
  await answer("**/overview", { attention });
  await answer("**/queues/measures", { items: [holder] });
  await shows(() => rowsOf(page, "Held but not used"), ["ada in lab, gpu 0 of 2 used"]);
  const link = page.getByRole("link", { name: "Lab waits" });
  assert.equal(await link.getAttribute("href"), "#/jobs?queue=lab&partition=gpu&state=pending");
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

test("who holds without using is on the overview, the queues, the nodes and the jobs", async (context) => {
  const queues = [{ name: "lab", queues: [{ name: "x" }, { name: "y" }] }];
  const { cluster, open, submit } = await staged(context, { queues }, [NODE]);
  const job = (name, queue, gpu, busy) => ({
    name,
    queue,
    resources: { cpu: 2, gpu },
    env: { BUSY: busy },
  });
  const page = await open("");
  await sees(page.locator(".tile", { hasText: "GPU" }), "0% held");
  assert.equal(await page.getByText("used").count(), 0);

  measure(cluster.sockets[0], NODE);
  await submit(job("forgotten", "lab.x", 2, "0"), await cluster.user("ada"));
  await submit(job("diligent", "lab.y", 1, "1"), await cluster.user("bob"));
  await sees(page.locator(".tile", { hasText: "GPU" }), /75% held\s*25% used/);
  await shows(() => rowsOf(page, "Held but not used"), ["ada in lab.x 2 idle for 42m"]);
  await page.locator(".unused a").click();
  await shows(() => page.locator("td.name").allInnerTexts(), ["forgotten"]);
  await sees(page.locator(".state"), "GPUs idle for 42m");
  await sees(page.locator(".uses"), "GPU 0%");
  await submit(job("a-name-that-is-long-".repeat(6), "lab.x", 0, "1"), await cluster.user("ada"));
  await sees(page, "a-name-that-is-long");
  for (const width of [860, 1160]) {
    await page.setViewportSize({ width, height: 740 });
    await fits(page);
  }

  await page.goto(`${cluster.url}/#/queues?resource=gpu`);
  await shows(() => page.locator('[data-label="Used"]').allInnerTexts(), ["1", "0", "1"]);
  await page.goto(`${cluster.url}/#/nodes?show=unused`);
  await sees(page.locator(".gauges"), /^1 used/);
  await page.getByRole("link", { name: "n1" }).click();
  await shows(
    () => rowsOf(page, "GPUs"),
    [
      "0 100% 0% 0 / 80 GiB forgotten",
      "1 100% 0% 0 / 80 GiB forgotten",
      "2 100% 100% 64 / 80 GiB diligent",
      "3 free 0% 0 / 80 GiB",
    ],
  );
  assert.equal(await page.locator('.legend li:has([data-state="running"])').innerText(), "Used");

  await cluster.join([{ ...NODE, name: "unmeasured" }]);
  await submit({ ...job("wide", "lab.x", 1, "0"), tasks: 5 }, await cluster.user("ada"));
  await page.setViewportSize(PHONE.viewport);
  await sees(page.locator("td.usage"), "1 of 5 tasks measured");
  await page.getByRole("link", { name: "Overview" }).click();
  await sees(page.locator(".tile", { hasText: "GPU" }), "1 used of 4 measured");
  await unbroken(page.locator(".unused small"));
  await page.goto(`${cluster.url}/#/queues?resource=gpu`);
  await sees(page.locator('[data-label="Used"]'), "of 3 measured");
});
