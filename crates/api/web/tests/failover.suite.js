// The page while one server takes over from another. It runs under `.ci/postgres`.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { test } from "node:test";
import { hold, sees, visit } from "./browser.js";
import { Cluster, eventually } from "./cluster.js";

const database = process.env.ALLOT_TEST_POSTGRES;
assert.ok(database, "run this under .ci/postgres");

const leads = (url) =>
  fetch(`${url}/healthz`, { signal: AbortSignal.timeout(1000) }).then(
    ({ ok }) => ok,
    () => false,
  );

/** One address for the browser. As a balancer does, it leaves open what a frozen server has. */
async function balance(target) {
  const balancer = createServer((asked, answer) => {
    const { method, headers } = asked;
    const passed = request(target() + asked.url, { method, headers }, (given) => {
      answer.writeHead(given.statusCode, given.headers).flushHeaders();
      given.on("error", () => answer.destroy()).pipe(answer);
    });
    asked.pipe(passed.on("error", () => answer.destroy()));
    answer.on("close", () => passed.destroy());
  });
  await once(balancer.listen(0, "127.0.0.1"), "listening");
  return balancer;
}

test("a session, a job's page and its output outlast a leader that freezes", async (context) => {
  const [first, second] = [new Cluster(), new Cluster()];
  for (const cluster of [first, second]) {
    cluster.env.ALLOT_STORE = `${database}/postgres`;
    cluster.write("config.json", "{}");
    await cluster.serve("127.0.0.1:0");
    await eventually(() => leads(first.url));
  }
  let leader = first;
  const balancer = await balance(() => leader.url);
  context.after(async () => {
    balancer.close().closeAllConnections();
    first.server.kill("SIGKILL");
    await second.stop();
    await first.stop();
  });
  second.token = first.token;
  Object.assign(second.env, {
    ALLOT_SERVER: `${first.url},${second.url}`,
    ALLOT_TOKEN: first.token,
  });
  second.startAgent("--name", "n1", "--resources", "cpu=1");
  const script = `echo one; ${hold(join(second.folder, "more"))}; echo two; ${hold("never")}`;
  const job = await first.submit({ command: ["sh", "-c", script] });
  const address = `http://127.0.0.1:${balancer.address().port}`;
  const page = await visit((await first.allot(["open", String(job)])).replace(first.url, address));
  await sees(page.getByRole("log"), "one");

  // The same session, at the standby's own address.
  const session = await page.evaluate(() => localStorage.getItem("allot-session"));
  const standby = await visit(`${second.url}/#/jobs/${job}`);
  await standby.evaluate((own) => localStorage.setItem("allot-session", own), session);
  await standby.reload();
  await sees(standby, "this server stands by while another leads");

  first.server.kill("SIGSTOP");
  await sees(page, "Not up to date");
  await eventually(() => leads(second.url));
  leader = second;
  second.write("more", "");
  await sees(standby.locator("h1"), "running");
  await sees(page.getByRole("log"), "two");
  assert.deepEqual(await page.locator(".output > div > div").allTextContents(), ["one", "two"]);
  await page.getByText("Not up to date").waitFor({ state: "detached" });
  await page.getByRole("button", { name: "Cancel job" }).click();
  await sees(page.locator("h1"), "cancelled");
});
