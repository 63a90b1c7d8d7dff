// Pictures every view of a made-up cluster, in light, in dark and at a phone's width.
//
//   ALLOT=target/debug/allot node screenshots.js FOLDER NODES [SECONDS OF HISTORY]

import { basename } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { Cluster, launchBrowser } from "./cluster.js";
import { measure } from "./measuring.js";

const [folder, size, seconds = 30] = process.argv.slice(2);
const count = Number(size);
const MODES = {
  light: { viewport: { width: 1200, height: 700 } },
  dark: { viewport: { width: 1200, height: 700 }, colorScheme: "dark" },
  phone: { viewport: { width: 375, height: 740 }, isMobile: true },
};

const cluster = await Cluster.start({
  scheduling: {
    node_timeout: "1d",
    usage_half_life: "5m",
    preemption_delay: 2,
    reservation_delay: 1,
  },
  queues: [
    {
      name: "research",
      weight: 2,
      queues: [
        { name: "vision", guaranteed: "25%" },
        { name: "speech", guaranteed: "20%" },
      ],
    },
    { name: "analytics", guaranteed: "20%", max: "50%", budget: { cpu_hours: 5000, per: "month" } },
    { name: "platform", guaranteed: "15%", max: "30%" },
    {
      name: "students",
      max: "40%",
      share_among_users: true,
      user_budget: { cpu_hours: 8, per: "week" },
    },
  ],
});
try {
  const nodes = Array.from({ length: count }, (_, index) => node(index));
  await cluster.join(nodes);
  for (const [index, socket] of cluster.sockets.entries()) measure(socket, nodes[index]);
  if (count > 0) await work();
  await picture();
} finally {
  await cluster.stop();
}

function node(index) {
  const hasGpus = index % 4 === 0;
  return {
    name: `${hasGpus ? "gpu" : "cpu"}-${index}`,
    resources: hasGpus ? { cpu: 64, memory: "512Gi", gpu: 8 } : { cpu: 32, memory: "128Gi" },
    labels: { rack: `r${index >> 4}`, ...(hasGpus && { model: "H100" }) },
    failures: index % 997 === 5 ? [{ slot: 3, message: "no space left on device" }] : [],
  };
}

async function work() {
  const [ada, bob, mia] = await Promise.all(
    ["ada", "bob", "mia"].map((name) => cluster.user(name)),
  );
  const job = (name, queue, perNode, cpu, runs, more) => {
    const [tasks, resources] = [
      Math.ceil(perNode * Math.min(count, 2000)),
      { cpu: cpu * (count > 2000 ? 4 : 1), memory: `${3 * cpu}Gi` },
    ];
    return { name, queue, tasks, command: ["sleep", String(runs * seconds)], resources, ...more };
  };
  const gpus = (gpu) => ({
    resources: { cpu: 4 * gpu, memory: `${48 * gpu}Gi`, gpu },
    time_limit: "2h",
  });
  const busy = (part) => ({ env: { BUSY: String(part) } });
  const steps = [
    [job("notebook", "students", 0.05, 0, 9, { ...gpus(2), ...busy(0) }), bob],
    [job("lr-sweep", "research.vision", 5, 6, 0.45), ada],
    [job("thesis-runs", "students", 2, 4, 0.3), bob],
    [job("nightly-etl", "analytics", 3, 4, 0.2), mia],
    [job("lint", "platform", 0.1, 2, 0, { command: ["sleep", "1", "3"] }), bob],
    [job("finetune", "research.speech", 0.4, 0, 9, { ...gpus(2), ...busy(0.6) }), mia],
    [job("integration-tests", "platform", 2, 4, 0.25), bob],
    [job("pretrain", "research.vision", 0.2, 0, 9, { ...gpus(8), gang: true }), ada],
    [job("backfill-2025", "analytics", 5, 5, 9, busy(0.45)), mia],
    [
      job("eval", "research.vision", 0.1, 0, 9, {
        resources: { cpu: 1, memory: "8Gi", gpu: 0.6 },
        ...busy(0.3),
      }),
      ada,
    ],
    [job("big-join", "analytics", 0.01, 96, 9), mia],
  ];
  for (const [spec, token] of steps) {
    await cluster.submit(spec, token);
    await sleep((seconds * 1000) / steps.length);
  }
  await cluster.call(`/nodes/${node(count - 1).name}/drain`, {});
  await cluster.call("/windows", {
    name: "firmware",
    selector: { rack: "r2" },
    from: "3h",
    for: "2h",
  });
}

async function picture() {
  const browser = await launchBrowser();
  const views = {
    overview: "",
    queues: "queues",
    nodes: "nodes?node=gpu-4",
    node: "nodes/gpu-0",
    jobs: "jobs",
    evicted: "jobs/2",
    failed: "jobs/5",
    waiting: "jobs/8",
  };
  for (const [mode, options] of Object.entries(MODES)) {
    const page = await (await browser.newContext(options)).newPage();
    page.on("pageerror", (error) => console.error(error));
    // From the folder, so that an edit shows without a new build.
    await page.route("**/web/*", (route) => {
      const file = new URL(`../src/${basename(route.request().url())}`, import.meta.url);
      return route.fulfill({ path: fileURLToPath(file) });
    });
    const shoot = (name) =>
      page.screenshot({ path: `${folder}/${name}-${mode}.png`, fullPage: true });
    await page.goto(cluster.url);
    await page.waitForSelector("form");
    await shoot("sign-in");
    await page.goto(await cluster.allot(["open"]));
    await page.waitForSelector(".user:not(:empty)");
    for (const [name, path] of Object.entries(views)) {
      await page.goto("about:blank");
      await page.goto(`${cluster.url}/#/${path}`);
      await page.waitForSelector("main h1", { timeout: 120_000 });
      await sleep(500);
      await shoot(name);
    }
    await page.close();
  }
  await browser.close();
}
