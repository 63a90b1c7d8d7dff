// What all views share: a server that does not answer, signing in, and moving about.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { sees, visit } from "./browser.js";
import { Cluster, eventually } from "./cluster.js";

let cluster;

before(async () => {
  cluster = await Cluster.start({});
});

after(() => cluster?.stop());

const open = async (...words) => visit(await cluster.allot(["open", ...words]));
const alerts = async (page) => (await page.getByRole("alert").allTextContents()).join("");

async function paste(page, token) {
  await page.locator("#token").fill(token);
  await page.keyboard.press("Enter");
}

test("a cancel whose answer is lost may not have been done, until the job shows that it was", async () => {
  const job = await cluster.submit({ command: ["work"] });
  const page = await open(String(job));
  const proxy = { status: 502, body: "Bad Gateway" };
  const unavailable = { status: 503, json: { error: { code: "unavailable", message: "away" } } };
  for (const lose of [
    (own) => own.abort(),
    (own) => own.fulfill(proxy),
    (own) => own.fulfill(unavailable),
  ]) {
    await page.route("**/jobs/change", lose, { times: 1 });
    await page.getByRole("button", { name: "Cancel job" }).click();
    await sees(page.getByRole("alert"), "It may not have been cancelled");
    await page.getByRole("button", { name: "Dismiss" }).click();
  }
  await page.route("**/jobs/change", (own) => own.fetch().then(() => own.abort()));
  await page.getByRole("button", { name: "Cancel job" }).click();
  await sees(page.locator("h1"), "cancelled");
  assert.equal(await alerts(page), "");
});

test("a frozen server is reported while the read still waits for it", async (context) => {
  const page = await open();
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  let failures = 0;
  page.on("requestfailed", () => failures++);
  context.after(() => cluster.server.kill("SIGCONT"));
  cluster.server.kill("SIGSTOP");
  await sees(page, "Not up to date: the server does not answer");
  assert.equal(failures, 0);
  cluster.server.kill("SIGCONT");
  await page.getByText("Not up to date").waitFor({ state: "detached" });
});

test("a read that took long is soon followed by the next", async () => {
  const page = await open();
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  // By the page's clock, the next read takes an hour.
  const freeze = async (route) => {
    await page.evaluate(() => {
      const now = performance.now.bind(performance);
      performance.now = () => now() + 3_600_000;
    });
    await route.continue();
  };
  await page.route("**/overview", freeze, { times: 1 });
  for (let read = 0; read < 3; read++) await page.waitForRequest("**/overview");
});

test("a used link and a refused token say where to get another, and only once", async () => {
  const link = await cluster.allot(["open"]);
  await (await visit(link)).locator(".user").waitFor();
  const page = await visit(link);
  await sees(page, "For a new link");
  await paste(page, "nonsense");
  await sees(page, "allot token create --user NAME");
  assert.equal(await alerts(page), "This token is unknown, or has been revoked");
  assert.equal(await page.getByText("allot open").count(), 0);

  await paste(page, cluster.token);
  await page.locator(".user").waitFor();
  await page.goto(link);
  await sees(page, "so you are signed in as before");
  assert.equal(await page.getByText("Not up to date").count(), 0);
  await page.getByRole("button", { name: "Sign out" }).click();
  await sees(page, "To sign in");
  assert.equal(await alerts(page), "");
});

test("Back returns to the reader's place, and the next page begins at its top", async () => {
  const job = (_, index) => ({ name: `sweep-${index}`, command: ["work"] });
  await cluster.submit(Array.from({ length: 110 }, job));
  const page = await open();
  const top = () => page.evaluate(() => scrollY);
  const link = (name) => page.getByRole("link", { name, exact: true });
  await link("Jobs").click();
  await link("sweep-65").scrollIntoViewIfNeeded();
  const place = await top();
  assert.ok(place > 500);
  await link("sweep-65").click();
  await sees(page.locator("h1"), "sweep-65");
  assert.equal(await top(), 0);

  await page.goBack();
  await link("sweep-65").and(page.locator(":focus")).waitFor();
  assert.equal(await top(), place);
  await link("Older").click();
  await link("sweep-20").waitFor();
  assert.equal(await top(), 0);
  await page.goBack();
  await eventually(async () => (await top()) >= place);
});
