// The output on a job's page, from a real agent.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";
import { Transcript } from "../src/transcript.js";
import { sees, visit } from "./browser.js";
import { Cluster, eventually } from "./cluster.js";

let cluster;

before(async () => {
  cluster = await Cluster.start({});
  cluster.startAgent("--name", "n1", "--resources", "cpu=2");
});

after(() => cluster?.stop());

/** A shell command that waits until the agent has stored a word of the job's output. */
const stored = (word) =>
  `until grep -qrs --include "$ALLOT_JOB.*" ${word} ${cluster.folder}; do sleep 0.1; done`;

/** Runs a script to its end, and gives its page and each row of the output there. */
async function outputOf(script, more) {
  const job = await cluster.submit({ command: ["sh", "-c", script], ...more });
  await eventually(async () => (await cluster.call(`/jobs/${job}`)).ended);
  const page = await visit(await cluster.allot(["open", String(job)]));
  await page.getByRole("log").waitFor();
  await page.getByText("Live", { exact: true }).waitFor({ state: "detached" });
  return { page, rows: await page.locator(".output > div > div").allTextContents() };
}

test("an error that follows a progress bar is the last line, however much came between", async () => {
  const script = `printf '10%%\\r' >&2; seq 3000; echo marker; ${stored("marker")}; echo 'out of cheese' >&2`;
  const { page, rows } = await outputOf(script);
  assert.deepEqual(rows.slice(-3), ["3000", "marker", "out of cheese"]);
  assert.equal(rows.length, 1000);
  await sees(page, "The last 1,000 lines");
});

test("of much output only the end is sent, and the last line by time is last", async () => {
  const flood = "head -c 20000000 /dev/zero | tr '\\0' x; echo; echo flooded";
  const script = `if [ $ALLOT_TASK = 0 ]; then ${stored("flooded")}; echo error; else ${flood}; fi`;
  const { rows } = await outputOf(script, { tasks: 2 });
  assert.match(rows[0], /^19,\d{3},\d{3} bytes of stdout are left out$/);
  assert.match(rows[1], /^x{2000} … [\d,]+ characters … x{2000}$/);
  assert.deepEqual(rows.slice(2), ["flooded", "error"]);
});

test("a later try is marked", async () => {
  const script = "echo attempt $ALLOT_ATTEMPT; [ $ALLOT_ATTEMPT = 2 ]";
  const { rows } = await outputOf(script, { retries: 1 });
  assert.deepEqual(rows, ["attempt 1", "Try 2", "attempt 2"]);
});

test("tasks are merged by time, a stream that starts over adds nothing, and a jump is marked", () => {
  const transcript = new Transcript();
  const add = (task, offset, text, time) =>
    transcript.add({ task, attempt: 1, stream: "stdout", offset, data: btoa(text), time });
  for (let round = 0; round < 2; round++) {
    add(0, 0, "a\n", 1);
    add(0, 2, "c\n", 3);
    add(1, 0, "b\n1%\r", 2);
  }
  add(0, 9, "d\n", 4);
  add(1, 5, "\x1b[32m2%\x1b[0m", 5);
  const texts = transcript.lines().map(({ text }) => text);
  assert.deepEqual(texts, ["a", "b", "c", "5 bytes of stdout are left out", "d", "2%"]);
});
