// A job's page, with stand-ins for agents whose reports the tests choose.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { PHONE, sees, visit } from "./browser.js";
import { Cluster, eventually } from "./cluster.js";

let cluster;

before(async () => {
  cluster = await Cluster.start({
    scheduling: {
      node_timeout: "1d",
      preemption_delay: 0,
      reservation_delay: 0,
      backfill: "evictable",
    },
    queues: [{ name: "default" }, { name: "owner", guaranteed: { cpu: 12 } }],
  });
});

after(() => cluster?.stop());

/** Joins a node that only the jobs submitted through it use. */
async function nodeFor(name, resources) {
  await cluster.join([{ name, resources, slots: 256, capabilities: ["measures"] }]);
  const socket = cluster.sockets.at(-1);
  const report = (message) => socket.send(JSON.stringify([message]));
  return {
    report,
    submit: (job, token) =>
      cluster.submit({ command: ["work"], only_nodes: [name], ...job }, token),
    end: (job, task, exit, more) => {
      const [attempt, usage] = [
        { job, task, attempt: 1 },
        { cpu_time: 1, peak_memory: 1 },
      ];
      report({ ended: { attempt, time: Date.now() / 1000, exit, usage, ...more } });
    },
  };
}

const runs = (job, tasks) =>
  eventually(async () => (await cluster.call(`/jobs/${job}`)).counts.running === tasks);
const open = async (job, token, options) =>
  visit(await cluster.allot(["open", String(job)], token), options);
const press = (page, name) => page.getByRole("button", { name }).click();

test("one failure among 200 running tasks is named, is one click away, and can be retried", async () => {
  const node = await nodeFor("wide", { cpu: 200 });
  const job = await node.submit({ tasks: 200 });
  await runs(job, 200);
  node.end(job, 187, { code: 3 });
  await runs(job, 199);
  assert.match(await cluster.allot(["job", String(job)]), /187 +1 +wide +failed/);

  const page = await open(job);
  await sees(page, "1 task has failed");
  await sees(page, "Task 187 on wide: exit status 3");
  assert.doesNotMatch(
    await page.locator("main").innerText(),
    /Why it (ended|failed)|Exit status\n/,
  );
  await page.getByRole("link", { name: "Show only failures" }).click();
  await eventually(async () => (await page.locator("tbody tr").count()) === 1);
  await page.getByRole("link", { name: "Task 187" }).click();
  await sees(page, "Output of task 187");
  // The stand-in is an agent of the first release, which knows of no tail and no times.
  await sees(page.getByRole("log"), "epoch 1");

  let questions = 0;
  page.on("dialog", () => questions++);
  // Both come before the page is drawn again.
  await page.getByRole("button", { name: "Retry" }).evaluate((own) => [own.click(), own.click()]);
  await sees(page.locator("h1"), `job ${job + 1}`);
  await page
    .locator(".facts")
    .getByRole("link", { name: `job ${job}` })
    .waitFor();
  assert.equal((await cluster.call(`/jobs/${job + 1}`)).indexes, "187");
  assert.equal(questions, 1);
});

test("only tasks that have failed for good are named, however many failures were retried", async () => {
  const node = await nodeFor("retried", { cpu: 30 });
  const job = await node.submit({ tasks: 30, retries: 1 });
  await runs(job, 30);
  for (let task = 0; task < 30; task++) node.end(job, task, { code: 1 });
  await eventually(async () => (await cluster.call(`/jobs/${job}`)).attempts.length === 60);
  node.end(job, 29, { code: 3 }, { attempt: { job, task: 29, attempt: 2 } });
  const page = await open(job);
  await sees(page, "1 task has failed");
  assert.deepEqual(await page.locator(".failures li").allTextContents(), [
    "Task 29, try 2, on retried: exit status 3",
  ]);
});

test("the output's stream outlasts a turn of the page, and ends with its job's page", async () => {
  const node = await nodeFor("followed", { cpu: 70 });
  const job = await node.submit({ tasks: 70 });
  await runs(job, 70);
  node.end(job, 69, { code: 3 });
  const page = await open(job);
  await sees(page, "Not all attempts are shown");
  const isStream = (request) => request.url().includes("/logs?");
  let breaks = 0;
  page.on("requestfailed", (request) => isStream(request) && breaks++);
  await page.getByRole("link", { name: "Show only failures" }).click();
  await eventually(async () => (await page.locator("tbody tr").count()) === 1);
  assert.equal(breaks, 0);
  await page.getByRole("link", { name: "Queues" }).click();
  await eventually(async () => breaks === 1);
});

test("the tasks that a gang's failure takes along are stopped, and not lost", async () => {
  const node = await nodeFor("gang", { cpu: 2 });
  const job = await node.submit({ tasks: 2, gang: true });
  await runs(job, 2);
  node.end(job, 1, { code: 3 });
  node.end(job, 0, { signal: 15 }, { interruption: "stopped" });
  await runs(job, 0);
  const page = await open(job);
  await sees(page, "Task 1 on gang: exit status 3");
  assert.deepEqual(await page.locator("tbody .badge").allTextContents(), ["stopped", "failed"]);
  assert.deepEqual(await page.locator(".facts .legend li").allInnerTexts(), [
    "1 failed",
    "1 stopped",
  ]);
  assert.match(await cluster.allot(["job", String(job)]), /0 +1 +gang +stopped/);
});

test("of 12 evictions, those that are not listed are counted", async () => {
  const node = await nodeFor("lent", { cpu: 12 });
  const job = await node.submit({ tasks: 12 });
  await runs(job, 12);
  await node.submit({ queue: "owner", resources: { cpu: 12 } });
  await sees(await open(job), "And 2 more");
  assert.match(await cluster.allot(["why", String(job)]), /and 2 more evictions/);
});

test("a trial is shown as one, and its owner can hold and release what waits for its room", async () => {
  const [node, ada] = [await nodeFor("tried", { cpu: 2 }), await cluster.user("ada")];
  await runs(await node.submit({}), 1);
  const large = await node.submit({ resources: { cpu: 2 } }, ada);
  const trial = await node.submit({});
  const page = await open(trial, ada);
  await sees(page, "1 task runs in room that is reserved for another job");
  await sees(page.locator("tbody"), "On trial");
  assert.equal(await page.locator(".track .trial").count(), 1);
  assert.equal(await page.locator(".heading button").count(), 0);

  await page.goto(`${cluster.url}/#/jobs/${large}`);
  await press(page, "Hold");
  await sees(page.locator(".facts"), "All of it");
  await sees(page.locator(".reasons"), "It is held");
  assert.deepEqual(await page.locator(".reasons code").allInnerTexts(), [`allot release ${large}`]);
  await press(page, "Release");
  await page.getByText("All of it").waitFor({ state: "detached" });
  await page.getByRole("button", { name: "Hold" }).waitFor();

  await cluster.allot(["hold", String(large)]);
  await page.reload();
  await press(page, "Release");
  await sees(page.getByRole("alert"), "It was not released: an admin has held");
});

test("a job shows what it uses beside what it holds, while it runs and afterwards", async () => {
  const node = await nodeFor("measured", { cpu: 8, memory: "64Gi", gpu: 2 });
  const job = await node.submit({ resources: { cpu: 8, memory: "64Gi", gpu: 2 } });
  await runs(job, 1);
  let seconds = 0;
  const look = () => {
    seconds += 600;
    const memory = 2 ** 31;
    const usage = {
      cpu_time: seconds / 2,
      peak_memory: memory,
      peak_working_memory: memory,
      gpu_time: 0,
    };
    const own = { attempt: { job, task: 0, attempt: 1 }, ran_for: seconds, memory, usage };
    const attempts = [{ ...own, gpu_memory: 2 ** 30, gpus_idle_for: "15m30s" }];
    const gpus = [0, 1].map((gpu) => ({ gpu, memory: 2 ** 29, total_memory: 80 * 2 ** 30 }));
    node.report({ measures: { interval: "10m", attempts, gpus } });
  };
  look();
  look();
  const page = await open(job, undefined, PHONE);
  const panel = (title) => page.locator(".panel", { has: page.getByText(title, { exact: true }) });
  await sees(panel("CPU"), "0.5 of 8 used now");
  await sees(panel("Memory"), /2\sGiB of 64\sGiB used now/);
  await sees(panel("GPU"), "0 of 2 used now");
  await sees(panel("GPU memory"), /1\sGiB of 160\sGiB used now/);
  await sees(panel("GPU memory").locator(".scale"), /160\sGiB/);
  assert.doesNotMatch(await panel("CPU").locator(".legend").innerText(), /\d/);
  await sees(page.locator(".remark"), /GPUs have been idle for 15m\s30s/);
  assert.ok(await page.locator("html").evaluate((own) => own.scrollWidth <= own.clientWidth));

  node.end(job, 0, { code: 0 }, { ran_for: seconds });
  await sees(panel("CPU"), "of 8 used on average");
  await sees(panel("Memory"), /2\sGiB of 64\sGiB used on average/);
  await sees(page.locator(".remark"), "Advice: cpu=1 would have done in place of 8");
  assert.ok((await panel("CPU").locator("polygon, polyline").count()) >= 2);

  // In the first step it held its room for only a part of the time.
  const { submitted } = await cluster.call(`/jobs/${job}`);
  const [times, cpu] = [[submitted - 5, submitted + 5], { busy: [1, 1], held: [7.9, 8] }];
  const json = { times, cpu, memory: { busy: [], held: [] } };
  await page.route("**/measures*", (route) => route.fulfill({ json }));
  await sees(panel("CPU"), "1 of 8 used on average");
  await panel("CPU").getByRole("slider").press("Home");
  await sees(panel("CPU").locator(".legend"), /^Held\s*8$/);
  const start = new Date(submitted * 1000).toTimeString().slice(0, 8);
  assert.equal(await panel("CPU").locator(".times span").first().textContent(), start);
  cpu.held = [8, 32];
  await sees(panel("CPU"), "1 used on average, 5% of what was held");
});
