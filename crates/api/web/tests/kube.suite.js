// The page under `allot kube`, as a tenant sees it. It runs under `.ci/kubernetes`.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { sees, visit } from "./browser.js";
import { eventually } from "./cluster.js";
import { ControlPlane, node, object, pod } from "./control-plane.js";

let plane;

before(async () => {
  plane = await ControlPlane.start();
});

after(() => plane?.stop());

test("a tenant signs in and reads every view, with nothing to change and no other's job", async () => {
  const namespaces = ["lab", "other"].map((name) => object("Namespace", name));
  await plane.create(...namespaces, node("n0", 8), object("ServiceAccount", "ann", "lab"));
  await plane.run("kubectl -n lab create role reader --verb list --resource pods");
  await plane.run("kubectl -n lab create rolebinding ann --role reader --serviceaccount lab:ann");
  await plane.create(
    pod("train", "lab", 2),
    pod("giant", "lab", 99),
    pod("secret", "other", 1),
    pod("daemon", "other", 3, { schedulerName: "default-scheduler", nodeName: "n0" }),
  );
  await eventually(async () =>
    (await plane.run("kubectl -n lab get pod train -o wide")).includes("n0"),
  );

  const page = await visit(plane.url);
  const failures = [];
  const paste = async (token) => {
    await page.locator("#token").fill(token);
    await page.keyboard.press("Enter");
  };
  await paste("nonsense");
  await sees(page.locator(".typed"), "kubectl create token NAME --audience allot");
  page.on("response", (answer) => answer.ok() || failures.push(answer.url()));
  await paste(await plane.run("kubectl -n lab create token ann --audience allot"));

  const show = async (name, text) => {
    await page.getByRole("link", { name, exact: true }).first().click();
    await sees(page.locator("main"), text);
    assert.doesNotMatch(await page.content(), /secret|Not up to date/);
  };
  await show("Overview", "other schedulers take 3 more");
  await show("Queues", "lab");
  await show("Nodes", "Other schedulers have the rest of it: 1 pod, 3 CPU");
  await show("Jobs", "Your namespaces: lab. The record of ended jobs begins");
  await show("lab/giant", "Why it waits");
  await page.locator('[data-code="no_node_large_enough"]').waitFor();
  await page.goBack();
  await show("lab/train", "Tasks and attempts");
  assert.equal(await page.locator("main :is(button, .output, .panel)").count(), 0);

  const state = { terminated: { exitCode: 3, reason: "Error" } };
  const container = {
    name: "main",
    image: "work",
    imageID: "",
    ready: false,
    restartCount: 0,
    state,
  };
  const patch = JSON.stringify({ status: { phase: "Failed", containerStatuses: [container] } });
  await plane.run("kubectl -n lab patch pod train --subresource status --type merge -p", patch);
  await sees(page.locator(".verdict"), "exited with status 3");
  assert.deepEqual(failures, []);

  // Each leader has a key of its own for sessions.
  await plane.stopServer();
  await plane.serve();
  await sees(page, "This session has ended");
});
