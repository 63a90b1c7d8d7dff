// Windows: nodes that are kept for a span of time.

import { now } from "./api.js";
import { h } from "./dom.js";
import { card, jobLink } from "./parts.js";
import { address } from "./place.js";
import * as words from "./words.js";

const MOST_LISTED = 6;
const JOBS_NAMED = 3;

/** @param {WindowStatus} window */
export function isOpen({ from }) {
  return from <= now();
}

/**
 * The windows that keep each node, soonest first, by the node's name.
 * @param {WindowStatus[]} windows
 * @param {Machine[]} nodes
 */
export function windowsByNode(windows, nodes) {
  /** @type {Map<string, WindowStatus[]>} */
  const kept = new Map();
  for (const window of soonestFirst(windows)) {
    const terms = Object.entries(window.selector ?? {});
    const isSelected = (/** @type {Machine} */ { labels = {} }) =>
      terms.every(([label, values]) => [values].flat().some((own) => own === labels[label]));
    const names =
      terms.length > 0 ? nodes.filter(isSelected).map(({ name }) => name) : window.nodes;
    for (const name of names ?? []) kept.set(name, [...(kept.get(name) ?? []), window]);
  }
  return kept;
}

/** @param {WindowStatus[]} windows */
export function windowsCard(windows) {
  const more = windows.length - MOST_LISTED;
  return (
    windows.length > 0 &&
    card(
      "Windows",
      more > 0 && h("small", {}, `“allot window list” shows ${words.number(more)} more`),
      h("ul.windows", {}, soonestFirst(windows).slice(0, MOST_LISTED).map(entry)),
    )
  );
}

/** What a node's card says of a window that keeps it. @param {WindowStatus} window */
export function windowNote(window) {
  const swatch = h("i.swatch", { "data-state": "window" });
  return h("p.hold", {}, swatch, "Window ", link(window), ` keeps it ${terms(window)}`);
}

/** @param {WindowStatus[]} windows */
function soonestFirst(windows) {
  return windows.toSorted((left, right) => left.from - right.from);
}

/** @param {WindowStatus} window */
function entry(window) {
  const { nodes, evicts, cannot_move: staying } = window.effect;
  const state = isOpen(window) ? "open" : `in ${words.span(window.from - now())}`;
  return h(
    "li",
    { key: window.name },
    h("p", {}, link(window), " ", h("span.badge", { "data-state": "window" }, state)),
    h("p.faint", {}, `Keeps ${words.count(nodes, "node")} ${terms(window)}`),
    inTheWay("To be evicted", evicts),
    inTheWay("May not be evicted", staying),
  );
}

/** @param {WindowStatus} window */
function link({ name }) {
  return h("a", { href: address("/nodes", { window: name }) }, name);
}

/** For whom and when. @param {WindowStatus} window */
function terms(window) {
  const whom = window.queues?.length ? `for ${words.list(window.queues)}` : "empty";
  const time = (/** @type {number} */ own) =>
    words.isToday(own) ? words.clock(own, "short") : words.dated(own);
  const from = isOpen(window) ? "" : ` from ${time(window.from)}`;
  return `${whom}${from} until ${time(window.until)}`;
}

/**
 * @param {string} fate
 * @param {Schemas["WindowedJob"][]} work
 */
function inTheWay(fate, work) {
  const links = work
    .slice(0, JOBS_NAMED)
    .map(({ job }, index) => [index > 0 && ", ", jobLink(job)]);
  const more = work.length > JOBS_NAMED && ` and ${words.number(work.length - JOBS_NAMED)} more`;
  return work.length > 0 && h("p.faint", {}, `${fate}: `, links, more);
}
