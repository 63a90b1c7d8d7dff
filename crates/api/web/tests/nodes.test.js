// The nodes' view and a node's page, with stand-ins for agents.

import assert from "node:assert/strict";
import { test } from "node:test";
import { PHONE, sees } from "./browser.js";
import { fits, partsOf, rowsOf, shows, staged, unbroken } from "./stage.js";

test("a node's page has its jobs and who holds each GPU, and says since when it is down", async (context) => {
  const { cluster, configure, open, submit } = await staged(context, {}, [
    { name: "größer", resources: { cpu: 8, gpu: 5 } },
  ]);
  const shared = await submit({ name: "shared", tasks: 4, resources: { gpu: 0.6 } });
  const page = await open("nodes", PHONE);
  await page.getByRole("img", { name: "GPU 3: 60% held" }).waitFor();
  await page.getByRole("img", { name: "GPU 4: free" }).waitFor();

  await page.getByRole("link", { name: "größer" }).click();
  const held = [0, 1, 2, 3].map((gpu) => `${gpu} 60% – – shared`);
  await shows(() => rowsOf(page, "GPUs"), [...held, "4 free – –"]);
  await fits(page);
  await unbroken(page.locator(".holders a"));
  await page.locator("td.who").waitFor();
  assert.deepEqual(await partsOf(page.locator('[data-label="Tasks done"]'))(), []);
  assert.deepEqual(await partsOf(page.locator(".gauge").first())(), ["unmeasured"]);
  await page.getByRole("link", { name: "shared" }).last().click();
  await sees(page.locator("h1"), `job ${shared}`);

  await configure({ scheduling: { node_timeout: "100ms" } });
  await cluster.join([{ name: "silent", resources: {} }]);
  await page.goto(`${cluster.url}/#/nodes/silent`);
  await sees(page, /Down since \S+ \d+, \d\d:\d\d/);
  await page.goto(`${cluster.url}/#/nodes/%zz`);
  await sees(page, "There is no node %zz");
});

test("a drain shows on a node that has a problem, and a window on the nodes that it keeps", async (context) => {
  const failures = [{ slot: 1, message: "no space left" }];
  const { cluster, open, submit } = await staged(context, {}, [
    { name: "sick", resources: { cpu: 1 }, failures },
    { name: "kept", resources: { cpu: 2 }, labels: { rack: "r1" } },
  ]);
  const job = await submit({ resources: { cpu: 2 } });
  const page = await open("nodes");
  const badges = () => page.locator(".node", { hasText: "sick" }).locator(".badge").allInnerTexts();
  await shows(badges, ["troubled"]);
  await cluster.call("/nodes/sick/drain", {});
  await cluster.call("/windows", {
    name: "repair",
    selector: { rack: "r1" },
    from: "2d",
    for: "1h",
  });
  await shows(badges, ["draining", "troubled"]);

  await page.getByRole("link", { name: "Overview" }).click();
  await sees(page, /Keeps 1 node empty from \S+ \d+, \d\d:\d\d until/);
  await sees(page, `To be evicted: job ${job}`);
  await page.getByRole("link", { name: "repair" }).click();
  await shows(() => page.locator(".node h3").allInnerTexts(), ["kept"]);
  await sees(page.locator(".node"), "Window repair keeps it empty from");

  cluster.sockets[1].terminate();
  await sees(page.locator(".gauge", { hasText: "Slots" }), "1 / 16 busy");
  await page.getByRole("link", { name: "Overview" }).click();
  await sees(page.locator(".tile", { hasText: "Nodes" }), "1 disconnected, 1 draining");
});

test("a search of nodes finds what was meant", async (context) => {
  const labels = {
    a: { rack: "r1", model: "Tesla V100" },
    b: { rack: "r10", model: "H100" },
    c: { rack: "r1", model: "H100", "topology.example/zone": "Süd" },
  };
  const nodes = Object.entries(labels).map(([name, labels]) => ({ name, labels, resources: {} }));
  const page = await (await staged(context, {}, nodes)).open("nodes");
  for (const [search, found] of Object.entries({
    "rack=r1": "ac",
    "rack=r1 model=h100": "c",
    "r10 ": "b",
    "rack=r1, rack = r10": "abc",
    "model=tesla v100": "a",
    "zone=SÜD": "c",
  })) {
    await page.getByLabel("Name or label").fill(search);
    await shows(() => page.locator(".node h3").allInnerTexts(), [...found]);
  }
});
