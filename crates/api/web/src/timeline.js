// A job's attempts, each with its wait, its run and any eviction on one axis of time.

import { now } from "./api.js";
import { h } from "./dom.js";
import { idleness, useOf } from "./measured.js";
import { badge, card, jobLink, name, nothing, pager, percent, prose, table } from "./parts.js";
import { nodeAddress, varied } from "./place.js";
import * as words from "./words.js";

const FAILURES = ["failed", "timed_out"];

/** @param {Schemas["Eviction"]} eviction */
export function evictedBy({ job, name: text, user, queue, reason }) {
  if (typeof job !== "number") return ["by window ", name(text), `, ${words.RIGHTS[reason]}`];
  return ["by ", jobLink(job, name(text)), ` of ${user} in ${queue}, ${words.RIGHTS[reason]}`];
}

/**
 * @param {Job} job
 * @param {Page<Attempt>} attempts
 * @param {Place} place
 */
export function timeline(job, { items, next }, { query: { page, task, failed } }) {
  const end = Math.max(job.ended ?? now(), ...items.map(({ ended }) => ended ?? now()));
  /** @type {(state: string, from: number, to: number, isTrial?: boolean) => Tag} */
  const stretch = (state, from, to, isTrial) => {
    const [left, width] = [from - job.submitted, to - from].map((span) =>
      percent(span / (end - job.submitted)),
    );
    const title = `${words.sentence(words.spaced(state))} from ${words.clock(from)} for ${words.span(to - from)}`;
    return h("i", {
      "data-state": state,
      class: isTrial && "trial",
      title,
      style: { left, width },
    });
  };
  const track = (/** @type {Attempt} */ own) => {
    const earlier = items.find(
      ({ task, attempt }) => task === own.task && attempt === own.attempt - 1,
    );
    const waiting = own.attempt === 1 ? job.submitted : earlier?.ended;
    return h(
      "span.track",
      {},
      waiting && stretch("waiting", waiting, own.started),
      stretch(stateOf(own), own.started, own.ended ?? end, own.on_trial),
      own.eviction && stretch("stopping", own.eviction.time, own.ended ?? end),
    );
  };
  const axis = h(
    "span.axis",
    {},
    h("span", {}, words.clock(job.submitted)),
    h("span", {}, job.ended ? words.clock(end) : "now"),
  );
  const only = (/** @type {Attempt} */ { task }) =>
    h(
      "a",
      {
        href: varied({ task, failed: null, page: null }),
        title: "Show only this task and its output",
      },
      task,
    );
  /** @type {Column<Attempt>[]} */
  const columns = [
    ["Task", "figure", only],
    ["Try", "figure wide", (own) => own.attempt],
    ["State", "", (own) => badge(stateOf(own))],
    [axis, "timeline", (own) => [track(own), detail(own)]],
    ["Node", "wide", ({ node }) => h("a.quiet", { href: nodeAddress(node) }, node)],
    ["Time", "figure wide", ({ started, ended }) => words.span((ended ?? now()) - started)],
    ...uses(items),
  ];
  const kind = failed ? "Failures" : "Attempts";
  const list = card(
    task ? `${kind} of task ${task}` : failed ? kind : "Tasks and attempts",
    filters(job, task, failed),
    items.length === 0
      ? h("p.faint", {}, "There are none.")
      : table(columns, items, ({ task, attempt }) => `${task}.${attempt}`),
    pager(null, { First: page && varied({ page: null }), Next: next && varied({ page: next }) }),
  );
  return h("div", { key: "attempts", "data-paged": true, tabindex: -1 }, list);
}

/**
 * @param {Job} job
 * @param {string | undefined} task
 * @param {string | undefined} failed
 */
function filters({ counts, attempts }, task, failed) {
  const link = (/** @type {Query} */ changes, /** @type {string} */ text) =>
    h("a", { href: varied({ ...changes, page: null }) }, text);
  const hasFailures = counts.failed > 0 || attempts.some(({ state }) => FAILURES.includes(state));
  return h(
    "div.filters",
    {},
    failed && link({ failed: null }, "Show all attempts"),
    !failed && hasFailures && attempts.length > 1 && link({ failed: true }, "Show only failures"),
    task && link({ task: null }, "Show all tasks"),
  );
}

/** @param {Attempt} attempt */
function stateOf({ state, stopped }) {
  return stopped ? "stopped" : state;
}

/**
 * A column for each figure that some attempt has.
 * @param {Attempt[]} attempts
 * @returns {Column<Attempt>[]}
 */
function uses(attempts) {
  /** @type {[string, (own: Attempt) => string | undefined][]} */
  const figures = [
    ["CPU used", (own) => busy(own, "cpu")],
    ["GPU used", (own) => busy(own, "gpu")],
    ["Peak memory", ({ peak_memory: peak }) => (peak ? words.amount("memory", peak) : undefined)],
  ];
  return figures
    .filter(([, figure]) => attempts.some(figure))
    .map(([title, figure]) => [title, "figure wide", (own) => figure(own) ?? nothing()]);
}

/**
 * How many it keeps busy now, or kept busy on average.
 * @param {Attempt} attempt
 * @param {"cpu" | "gpu"} resource
 */
function busy(attempt, resource) {
  const { started, ended, measured } = attempt;
  const time = resource === "cpu" ? attempt.cpu_time : attempt.gpu_time;
  const mean =
    time && ended && ended > started ? words.secondsOf(time) / (ended - started) : undefined;
  const figure = useOf(measured, resource)?.busy ?? mean;
  return figure === undefined ? undefined : words.number(figure);
}

/** How an attempt ended, as far as its state does not say. @param {Attempt} attempt */
export function ending({ message, exit_code: code, signal }) {
  return message || (code && `exit status ${code}`) || (signal && `signal ${signal}`) || undefined;
}

/** @param {Attempt} attempt */
function detail(attempt) {
  const { eviction, on_trial: isTrial, ended } = attempt;
  const evicted = isTrial ? "Evicted from a trial " : "Evicted ";
  if (eviction) return h("small", {}, evicted, evictedBy(eviction));
  const trial = isTrial && (ended ? "ran on trial" : "on trial");
  const idle = idleness(attempt.measured);
  const text = [ending(attempt), trial, idle && `GPUs idle for ${idle}`].filter(Boolean).join("; ");
  return text && h("small", {}, prose(words.sentence(text)));
}
