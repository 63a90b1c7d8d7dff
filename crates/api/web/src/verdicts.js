// What a job's page says first: why it waits or has ended, and what has befallen its tasks.

import { get, now } from "./api.js";
import { h } from "./dom.js";
import { isLive } from "./model.js";
import { card, prose, when } from "./parts.js";
import { address } from "./place.js";
import { ending, evictedBy } from "./timeline.js";
import * as words from "./words.js";

const FAILURES_NAMED = 5;

/**
 * The last attempts of the first tasks that have failed for good.
 * @param {Job} job
 * @param {AbortSignal} signal
 */
export async function failedTasks({ id, counts }, signal) {
  if (counts.failed === 0) return [];
  const query = { failed_for_good: true, limit: FAILURES_NAMED };
  /** @type {Page<Attempt>} */
  const { items } = await get(`/jobs/${id}/attempts`, query, signal);
  return items;
}

/**
 * @param {Job} job
 * @param {Explanation} explanation
 * @param {Attempt[]} failed From `failedTasks`.
 */
export function verdicts(job, explanation, failed) {
  const { state, message, reasons, evicted } = explanation;
  /** @type {[string, Content][]} */
  const all = [
    [state, state === "cancelled" && message && card("Why it ended", null, said(message))],
    ["failed", (state === "failed" || job.counts.failed > 0) && failures(job, failed)],
    ["pending", reasons.length > 0 && waits(explanation)],
    ["reserved", trials(job)],
    ["evicted", evicted.length > 0 && evictions(explanation)],
  ];
  const toned = (/** @type {[string, Content]} */ [tone, content], /** @type {number} */ key) =>
    content && h("div.verdict", { key, "data-state": tone }, content);
  return all.map(toned);
}

/** @param {string} message */
function said(message) {
  return h("p", {}, prose(words.sentence(message)));
}

/**
 * @param {Job} job
 * @param {Attempt[]} failed
 */
function failures(job, failed) {
  const to = (/** @type {Query} */ query, /** @type {string} */ text) =>
    h("a", { href: address(`/jobs/${job.id}`, query) }, text);
  const line = (/** @type {Attempt} */ own) =>
    h(
      "li",
      {},
      to({ task: own.task }, `Task ${own.task}`),
      own.attempt > 1 && `, try ${own.attempt},`,
      prose(` on ${own.node}: ${ending(own) ?? words.spaced(own.state)}`),
    );
  const { failed: count } = job.counts;
  const title =
    job.state === "failed"
      ? "Why it failed"
      : `${words.count(count, "task")} ${count === 1 ? "has" : "have"} failed`;
  const named = job.tasks > 1 ? failed : [];
  const hasMore = count > failed.length || failed.some(({ attempt }) => attempt > 1);
  const first = job.state !== "cancelled" && job.message && said(job.message);
  return card(
    title,
    hasMore && to({ failed: true }, "Show all failures"),
    named.length > 0 ? h("ul.failures", {}, named.map(line)) : first,
    isLive(job) && !job.spec.gang && h("p.faint", {}, "Its other tasks go on."),
  );
}

/** @param {Explanation} explanation */
function waits({ state, reasons, funnel, latest_start: latest, estimated_start: estimate }) {
  const reason = (/** @type {Schemas["Reason"]} */ { code, message, remedy }) =>
    h(
      "li",
      { "data-code": code },
      // The server's words for it are those of a job file.
      code === "not_before" ? "It waits for its start time" : prose(words.sentence(message)),
      remedy && h("small", {}, prose(words.sentence(remedy))),
    );
  const start = latest ?? estimate;
  const promise = latest ? "It starts within" : "It may start in about";
  return card(
    state === "running" ? "Why more of its tasks wait" : "Why it waits",
    start &&
      h(
        "span",
        { title: new Date(start * 1000).toLocaleString() },
        `${promise} ${words.span(start - now())}`,
      ),
    h("ul.reasons", {}, reasons.map(reason)),
    funnel && h("p.faint", {}, prose(words.sentence(funnel))),
  );
}

/** @param {Job} job */
function trials({ attempts, next_attempts: hasMore }) {
  const { length } = attempts.filter(({ on_trial, state }) => on_trial && state === "running");
  const tasks = `${hasMore ? "at least " : ""}${words.count(length, "task")}`;
  const text = `${tasks} ${length === 1 ? "runs" : "run"} in room that is reserved for another job, and will be evicted if that job needs it.`;
  return length > 0 && card("On trial", null, said(text));
}

/** One line for each job that took room. @param {Explanation} explanation */
function evictions({ evicted, evicted_earlier: earlier = 0 }) {
  const line = (/** @type {Attempt[]} */ victims) => {
    const eviction = victims[0]?.eviction;
    const numbers = (/** @type {Attempt[]} */ own) =>
      own
        .map(({ task }) => task)
        .sort((one, other) => one - other)
        .join(", ");
    const byNode = [...Map.groupBy(victims, ({ node }) => node)];
    const places = byNode.map(([node, own]) => `${numbers(own)} on ${node}`).join("; ");
    const tasks = h("p.faint", {}, `${victims.length > 1 ? "Tasks" : "Task"} ${places}`);
    return (
      eviction && h("li", {}, "Evicted ", when(eviction.time), " ", evictedBy(eviction), tasks)
    );
  };
  const claimants = Map.groupBy(evicted, ({ eviction }) => eviction?.job ?? eviction?.name);
  return card(
    earlier > 0 ? "Latest evictions" : "Evictions",
    h("span.faint", {}, `${words.number(evicted.length + earlier)} in all`),
    h("ul.reasons", {}, [...claimants.values()].map(line)),
    earlier > 0 && h("p", {}, `And ${words.number(earlier)} more, which the attempts below show.`),
  );
}
