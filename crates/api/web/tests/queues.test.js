// The queues' view, and the ways from one partition's figures to its jobs.

import assert from "node:assert/strict";
import { test } from "node:test";
import { PHONE, sees } from "./browser.js";
import { fits, rowsOf, shows, staged } from "./stage.js";

const deals = (page) => async () =>
  (await page.locator(".share small").allInnerTexts()).map((text) =>
    text.replaceAll("\u00a0", " "),
  );
const jobNames = (page) => () => page.locator("td.name").allInnerTexts();

test("at any width a deep tree shows whole names and all its figures, and a stopped queue", async (context) => {
  const leaf = (end) => ({
    name: `segmentation-experiments-of-the-year-${end}`,
    guaranteed: { cpu: 11 },
    max: { cpu: 99 },
    budget: { cpu_hours: 5000, per: "month" },
  });
  const nest = (queues, name) => [{ name, queues }];
  const queues = ["group", "institute", "department", "faculty"].reduce(nest, [leaf(1), leaf(2)]);
  const { configure, open, submit } = await staged(context, { queues }, [
    { name: "n1", resources: { cpu: 100 }, slots: 100 },
  ]);
  await submit({
    queue: `faculty.department.institute.group.${leaf(2).name}`,
    tasks: 187,
    resources: { cpu: 1 },
  });
  const page = await open("queues");
  const row = page.locator("tr", { has: page.getByRole("link", { name: leaf(2).name }) });
  await sees(row, /^88$/);
  for (const width of [1200, 1080, 859, PHONE.viewport.width]) {
    await page.setViewportSize({ width, height: 740 });
    for (const [label, figure] of Object.entries({ Guaranteed: "11", Max: "99", Waiting: "88" })) {
      const cell = row.locator(`[data-label="${label}"]:visible`);
      assert.equal(await cell.innerText(), figure);
    }
    await fits(page);
  }
  await configure({ queues: [{ ...queues[0], stopped: true }] });
  await sees(row, "stopped");
});

test("recent use and budgets are shown for queues and for their users", async (context) => {
  const lab = {
    name: "lab",
    share_among_users: true,
    budget: { gpu_hours: 90_000, per: "month" },
    user_budget: { cpu_hours: 0.001, per: "year" },
  };
  const config = { scheduling: { usage_half_life: "1s" }, queues: [lab] };
  const { cluster, open, submit } = await staged(context, config, [
    { name: "n1", resources: { cpu: 100 } },
  ]);
  await submit({ name: "hers", queue: "lab", resources: { cpu: 50 } }, await cluster.user("ada"));
  const page = await open("queues");
  await sees(page.locator('.queues [data-label="Held lately"]'), /^[2-5]\d%$/);
  await sees(page.locator(".queues"), "90,000 of 90,000 GPU hours this month");
  await sees(page, "No CPU hours until");
  assert.match(String(await rowsOf(page, "Users")), /^ada in lab [2-5]\d% No CPU hours until/);
  assert.match(await page.locator(".recent .meter i").getAttribute("style"), /width: [1-5]\d\b/);
  await page.getByRole("link", { name: "ada" }).click();
  await shows(jobNames(page), ["hers"]);
});

test("a borrower names its lender, beside a draining node and on lent room", async (context) => {
  const config = {
    partitions: [{ name: "fast", exclusive: false }],
    queues: [
      { name: "a", guaranteed: "40%", queues: [{ name: "x" }] },
      { name: "b", guaranteed: "60%" },
    ],
  };
  const { cluster, open, submit } = await staged(context, config, [
    { name: "n1", resources: { cpu: 96 } },
    { name: "n2", resources: { cpu: 96 } },
    { name: "f1", resources: { cpu: 200 }, partition: "fast" },
  ]);
  await cluster.call("/nodes/n2/drain", {});
  await submit({ queue: "a.x", resources: { cpu: 48 } });
  const page = await open("queues");
  const atHome = [
    "Borrows 9.6 CPU from b",
    "Borrows 48 CPU from b and a’s guarantee",
    "Lends 9.6 CPU to a",
  ];
  await shows(deals(page), atHome);

  await submit({ queue: "b", resources: { cpu: 100 } });
  await shows(deals(page), atHome.toSpliced(2, 0, "Borrows 100 CPU from partition fast"));
  await page.getByLabel("Partition").selectOption("fast");
  await shows(deals(page), [
    "Lends 40 CPU to partition default",
    "Lends 60 CPU to partition default",
  ]);

  await cluster.call("/nodes/f1/drain", {});
  await sees(page, "quotas in percent amount to 0");
  await sees(page.locator('[data-label="Guaranteed"]'), /^0$/);
  await sees(page.locator('[data-label="Max"]'), /^0/);
  await page.setViewportSize(PHONE.viewport);
  await page.goto(`${cluster.url}/#/nodes`);
  await page.getByLabel("Show").waitFor();
  const isWhole = (select) => {
    const { offsetWidth } = select;
    select.style.flex = "none";
    return offsetWidth >= select.offsetWidth;
  };
  assert.ok(await page.getByLabel("Partition").evaluate(isWhole));
});

test("what is followed in one partition stays in it", async (context) => {
  const { cluster, open, submit } = await staged(context, {}, [
    { name: "plain", resources: { cpu: 1 } },
    { name: "fancy", resources: { cpu: 1, gpu: 1 }, partition: "gpu" },
  ]);
  await submit({ name: "there", tasks: 3 });
  await submit({ name: "here", tasks: 3, partition: "gpu" });
  const page = await open("");
  const follow = async (path, link) => {
    await page.goto(`${cluster.url}/#/${path}`);
    await page.locator(link).click();
  };
  for (const [path, link] of [
    ["?partition=gpu", '.tile:has-text("Tasks")'],
    ["?partition=gpu", ".legend a >> nth=0"],
    ["queues?partition=gpu", ".branch a"],
    ["queues?partition=gpu", '[data-label="Running"] a'],
    ["queues?partition=gpu", '[data-label="Waiting"] a'],
  ]) {
    await follow(path, link);
    await shows(jobNames(page), ["here"]);
  }
  await page.getByRole("link", { name: "Show all" }).click();
  await shows(jobNames(page), ["here", "there"]);

  await follow("?partition=gpu", '.tile:has-text("Nodes")');
  await shows(() => page.locator(".node h3").allInnerTexts(), ["fancy"]);
  // With no partition chosen, a resource leads to one that has it.
  for (const [path, tile] of [
    ["?partition=gpu", "CPU"],
    ["", "GPU"],
  ]) {
    await follow(path, `.tile:has-text("${tile}")`);
    await sees(page.locator("h1"), "Queues");
    assert.equal(await page.getByLabel("Partition").inputValue(), "gpu");
  }
});

test("jobs are found by any part of a name, queue or user, and a link names one exactly", async (context) => {
  const queues = [
    { name: "research", queues: [{ name: "vision" }, { name: "vision2" }] },
    { name: "ops" },
  ];
  const { cluster, open, submit } = await staged(context, { queues }, []);
  await submit({ name: "Überlauf", queue: "research.vision" }, await cluster.user("ada"));
  await submit({ name: "second", queue: "research.vision2" }, await cluster.user("bob"));
  await submit({ name: "third", queue: "ops" }, await cluster.user("bob"));
  const page = await open("jobs");
  for (const [field, search, found] of [
    ["Name or id", "über ", ["Überlauf"]],
    ["User", "Bob", ["third", "second"]],
    ["Queue", "vision ", ["second", "Überlauf"]],
  ]) {
    await page.goto(`${cluster.url}/#/jobs`);
    await page.getByLabel(`Search: ${field}`).fill(search);
    await shows(jobNames(page), found);
  }
  await page.getByRole("link", { name: "research.vision", exact: true }).click();
  await shows(jobNames(page), ["Überlauf"]);

  await page.goto(`${cluster.url}/#/queues?search=Vision2+`);
  await shows(() => page.locator(".branch").allInnerTexts(), ["research.vision2"]);
});
