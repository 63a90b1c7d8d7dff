// Drives the page in Chromium against a live server, with a real agent and real tasks.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { excuse, hold, MARKUP, sees, visit } from "./browser.js";
import { Cluster, eventually } from "./cluster.js";

let cluster;

before(async () => {
  cluster = await Cluster.start({
    scheduling: { preemption_delay: 0, grace_period: 1 },
    queues: [{ name: "owner", guaranteed: { cpu: 2 } }, { name: "guest" }],
  });
  cluster.startAgent("--name", "n1", "--resources", "cpu=2", "--label", `note=${MARKUP}`);
});

after(() => cluster?.stop());

const open = async (...words) => visit(await cluster.allot(["open", ...words]));

test("a link signs in once, and leaves neither its code nor the token behind", async () => {
  const link = await cluster.allot(["open"]);
  const page = await visit(link);
  await sees(page, "Held by queue");
  assert.equal(page.url(), `${cluster.url}/#/`);
  assert.ok(!JSON.stringify(await page.context().storageState()).includes(cluster.token));
  assert.deepEqual(await page.context().cookies(), []);
  await sees(await visit(link), "This link has been used");

  await page.getByRole("button", { name: "Sign out" }).click();
  await page.getByLabel("Or paste a token").fill(await cluster.user("ada"));
  await page.keyboard.press("Enter");
  await page.locator(".user", { hasText: "ada" }).waitFor();
});

test("a name, a label and output that are HTML stay text, and output comes live", async () => {
  const script = `echo "$0"; printf '\\033[31m10%%\\r\\303'; ${hold("more")}; printf '\\251 done\\n'`;
  const id = await cluster.submit({
    name: MARKUP,
    queue: "guest",
    command: ["sh", "-c", script, MARKUP],
  });
  const page = await open(String(id));
  await sees(page.getByRole("log"), MARKUP);
  await sees(page.locator("h1"), MARKUP);
  cluster.write("more", "");
  await sees(page.locator("h1"), "succeeded");
  await sees(page.getByRole("log"), "done");
  assert.deepEqual(await page.locator(".output .stdout").allTextContents(), [MARKUP, "é done"]);

  for (const view of ["Jobs", "Nodes"]) {
    await page.getByRole("navigation").getByRole("link", { name: view }).click();
    await sees(page.locator("h1"), view);
    await sees(page, MARKUP);
    assert.equal(await page.locator("main :is(img, script)").count(), 0);
  }
  await assert.rejects(
    page.evaluate(() => Reflect.set(document.body, "innerHTML", "<b>")),
    /TrustedHTML/,
  );
  excuse("TrustedHTML");
});

test("a node's card says who drained it and why, as text, until it is resumed", async () => {
  const page = await visit(await cluster.allot(["open"]), {
    viewport: { width: 360, height: 740 },
  });
  await page.getByRole("navigation").getByRole("link", { name: "Nodes" }).click();
  await sees(page.locator(".node"), "n1");
  await cluster.allot(["node", "drain", "n1", "--reason", `${MARKUP}\u202e${"w".repeat(400)}`]);
  await sees(page.locator(".drain"), /Drained by \S+ .+: <img/);
  await sees(page.locator(".drain"), `${MARKUP}\\u{202e}w`);
  assert.equal(await page.locator("main :is(img, script)").count(), 0);
  assert.ok(await page.locator("html").evaluate((own) => own.scrollWidth <= own.clientWidth));
  await cluster.allot(["node", "resume", "n1"]);
  await page.locator(".drain").waitFor({ state: "detached" });
});

test("control and direction characters are shown as escapes", async () => {
  const id = await cluster.submit({
    name: "exe\u202e.txt",
    queue: "guest",
    command: ["printf", "%s", "a\u2067\u009b\u0007\tb\r\n"],
  });
  const page = await open(String(id));
  await sees(page.locator("h1"), String.raw`exe\u{202e}.txt`);
  await sees(page.locator(".facts"), String.raw`b\r\n'`);
  await sees(page.getByRole("log"), "b");
  const output = await page.locator(".output .stdout").allTextContents();
  assert.deepEqual(output, ["a\\u{2067}\\u{9b}\\u{7}\tb"]);
  assert.doesNotMatch(await page.content(), /(?![\t\n])[\p{Cc}\p{Bidi_Control}]/u);
});

test("it shows a loan, an eviction and why a job waits, and cancels the job", async () => {
  const command = ["sh", "-c", hold("never")];
  const victim = await cluster.submit({ name: "borrower", queue: "guest", tasks: 2, command });
  const page = await open();
  await page.getByRole("link", { name: "Queues" }).click();
  await sees(page, "Borrows 2 CPU from owner");
  await sees(page, "Lends 2 CPU to guest");

  const claimant = await cluster.submit({ name: "urgent", queue: "owner", command });
  await page.goto(`${cluster.url}/#/jobs/${victim}`);
  await sees(
    page.locator(".timeline"),
    /Evicted by urgent of \S+ in owner, for its queue’s guarantee/,
  );
  await page.locator('[data-code="insufficient_resources"]').waitFor();
  await page.getByRole("button", { name: "Cancel job" }).click();
  await sees(page.locator("h1"), "cancelled");
  await cluster.call(`/jobs/${claimant}/cancel`, {});
});

test("a held script's page says why it waits and what it asked for", async () => {
  const job = { queue: "guest", script: "true\ntrue\n", indexes: "1-9:2", held: true };
  const id = await cluster.submit({ ...job, avoid_nodes: ["n7"], not_before: "1d" });
  const page = await visit(await cluster.allot(["open", String(id)]));
  for (const text of ["allot release", "2 lines", "1-9:2", "n7", "Not before"]) {
    await sees(page.locator("main"), text);
  }
  await cluster.call(`/jobs/${id}/cancel`, {});
});

test("a stranger sees neither a job's output nor a way to cancel it, and nothing once revoked", async () => {
  const id = await cluster.submit({ queue: "guest", command: ["sh", "-c", hold("never")] });
  const stranger = await cluster.call("/tokens", { role: "user", user: "eve" });
  const page = await visit(await cluster.allot(["open", String(id)], stranger.token));
  await sees(page, "and admins may read its output");
  assert.equal(await page.getByRole("button", { name: "Cancel job" }).count(), 0);
  await cluster.allot(["token", "revoke", String(stranger.id)]);
  await sees(page, "has been revoked");
  await cluster.call(`/jobs/${id}/cancel`, {});
});

test("jobs are searched and paged by keyboard, and the address keeps the place", async () => {
  const job = (_, index) => ({
    name: `sweep-${index}`,
    queue: "guest",
    command: ["true"],
    resources: { cpu: 9 },
  });
  await cluster.submit(Array.from({ length: 60 }, job));
  const page = await open();
  await sees(page, "more jobs cannot start");
  await page.getByRole("link", { name: "Jobs", exact: true }).press("Enter");
  await sees(page, "sweep-59");
  await page.keyboard.press("/");
  await page.keyboard.type("SWEEP", { delay: 30 });
  await page.getByRole("link", { name: "Older" }).press("Enter");
  const rows = (count) =>
    eventually(async () => (await page.locator("tbody tr").count()) === count);
  await rows(10);
  await page.reload();
  await rows(10);
  assert.equal(await page.getByLabel("Name or id").inputValue(), "SWEEP");

  // An update leaves the focus where it is.
  await page.getByRole("link", { name: "Newest" }).press("Enter");
  await page.getByRole("link", { name: "sweep-59" }).focus();
  await cluster.submit(job(null, 60));
  await sees(page, "sweep-60");
  await page.keyboard.press("Enter");
  await sees(page.locator("h1"), "sweep-59");
  await page.goto(`${cluster.url}/#/jobs/99999`);
  await sees(page, "There is no job 99999");
});

test("no view is wider than a phone, and each is dark when the system is", async () => {
  const page = await visit(await cluster.allot(["open"]), {
    viewport: { width: 360, height: 740 },
    colorScheme: "dark",
  });
  await sees(page, "Held by queue");
  for (const [path, title] of Object.entries({
    queues: "Queues",
    nodes: "Nodes",
    jobs: "Jobs",
    "jobs/1": "job 1",
    "": "Overview",
  })) {
    await page.goto(`${cluster.url}/#/${path}`);
    await sees(page.locator("h1"), title);
    const tooWide = (all) => all.filter((own) => own.scrollWidth > own.clientWidth).length;
    assert.equal(await page.locator("html, .table").evaluateAll(tooWide), 0, path);
  }
  const background = await page
    .locator("html")
    .evaluate((own) => getComputedStyle(own).backgroundColor);
  assert.ok(background.match(/\d+/g).every((channel) => channel < 64));
});

test("it says when the server is away, and goes on after a restart with no line doubled", async () => {
  const id = await cluster.submit({
    queue: "guest",
    command: ["sh", "-c", `echo one; ${hold("back")}; echo two`],
  });
  const page = await open(String(id));
  await sees(page.getByRole("log"), "one");
  await cluster.stopServer();
  await sees(page, "Not up to date");
  await cluster.serve();
  cluster.write("back", "");
  await sees(page.getByRole("log"), "two");
  assert.deepEqual(await page.locator(".output .stdout").allTextContents(), ["one", "two"]);
});

test("10,000 nodes take few elements, and any of them can be reached", async (context) => {
  const large = await Cluster.start({ scheduling: { node_timeout: "1d" } });
  context.after(() => large.stop());
  const page = await visit(await large.allot(["open"]));
  await sees(page, "No node has joined");
  await page.goto("about:blank");
  await large.join(
    Array.from({ length: 10_000 }, (_, index) => ({ name: `n${index}`, resources: { cpu: 8 } })),
  );
  await large.call("/nodes/n7777/drain", {});

  await page.goto(`${large.url}/#/nodes`);
  await page.locator("canvas").press("ArrowRight");
  await sees(page.locator(".focus"), "n0");
  await page.keyboard.press("ArrowRight");
  await sees(page.locator(".focus"), "n1");
  await sees(page.locator("h1"), "10,000");
  assert.ok((await page.locator("*").count()) < 1000);
  await page.getByLabel("Show").selectOption("attention");
  await sees(page.locator(".nodes"), "n7777");
});
