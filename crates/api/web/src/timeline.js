// A job's attempts, each with its wait, its run and any eviction on one axis of time.

import { now } from "./api.js";
import { h } from "./dom.js";
import { badge, card, jobLink, name, pager, percent, table } from "./parts.js";
import { address, varied } from "./place.js";
import * as words from "./words.js";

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
export function timeline(job, { items, next }, { query: { page, task } }) {
  const end = Math.max(job.ended ?? now(), ...items.map(({ ended }) => ended ?? now()));
  /** @type {(state: string, from: number, to: number) => Tag} */
  const stretch = (state, from, to) => {
    const [left, width] = [from - job.submitted, to - from].map((span) =>
      percent(span / (end - job.submitted)),
    );
    const title = `${words.sentence(words.spaced(state))} from ${words.clock(from)} for ${words.span(to - from)}`;
    return h("i", { "data-state": state, title, style: { left, width } });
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
      stretch(own.state, own.started, own.ended ?? end),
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
      { href: varied({ task, page: null }), title: "Show only this task and its output" },
      task,
    );
  return card(
    task ? `Attempts of task ${task}` : "Tasks and attempts",
    task && h("a", { href: varied({ task: null, page: null }) }, "Show all tasks"),
    table(
      [
        ["Task", "figure", only],
        ["Try", "figure wide", (own) => own.attempt],
        ["State", "", (own) => badge(own.state)],
        [axis, "timeline", (own) => [track(own), detail(own)]],
        [
          "Node",
          "wide",
          ({ node }) => h("a.quiet", { href: address("/nodes", { search: node, node }) }, node),
        ],
        ["Time", "figure wide", ({ started, ended }) => words.span((ended ?? now()) - started)],
        [
          "Peak memory",
          "figure wide",
          ({ peak_memory: peak }) =>
            peak ? words.amount("memory", peak) : h("span.faint", {}, "–"),
        ],
      ],
      items,
      ({ task, attempt }) => `${task}.${attempt}`,
    ),
    pager(null, { First: page && varied({ page: null }), Next: next && varied({ page: next }) }),
  );
}

/** How an attempt ended, as far as its state does not say. @param {Attempt} attempt */
function detail({ eviction, message, exit_code: code, signal }) {
  if (eviction) return h("small", {}, "Evicted ", evictedBy(eviction));
  const text = message || (code && `exit status ${code}`) || (signal && `signal ${signal}`);
  return text ? h("small", {}, words.sentence(text)) : null;
}
