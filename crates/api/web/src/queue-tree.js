// The tree of queues, with what each holds against its guarantee and its max.

import { h } from "./dom.js";
import { measuredPart } from "./measured.js";
import { parentOf } from "./model.js";
import { badge, nothing, percent, table } from "./parts.js";
import { address } from "./place.js";
import { budget } from "./shares.js";
import * as words from "./words.js";

/** @typedef {import("./lending.js").Loans} Loans */
/** @typedef {import("./measured.js").Use} Use */
/**
 * @typedef {import("./lending.js").Holding &
 *   {queue: Queue, max: number | undefined, use: Use | undefined}} Row
 */

const PARTNERS_NAMED = 4;

/**
 * @param {Row[]} rows
 * @param {Row[]} shown
 * @param {object} setting
 * @param {string} setting.resource
 * @param {number} setting.capacity
 * @param {Map<string, Loans>} setting.loans
 * @param {boolean} setting.hasRoom If not, the server leaves out a max that is in percent.
 * @param {boolean} setting.isFlat Parents may be missing, so each row spells out its path.
 */
export function tree(rows, shown, { resource, capacity, loans, hasRoom, isFlat }) {
  const parents = new Set(rows.map(({ name }) => parentOf(name)));
  const amount = (/** @type {number | undefined} */ figure) =>
    figure === undefined ? nothing() : words.amount(resource, figure);
  const busy = (/** @type {Row} */ { used, use }) => {
    const part = measuredPart(resource, used, use);
    return [amount(use?.busy), part && h("small.part", {}, part)];
  };
  /** @type {(Column<Row> | false)[]} */
  const columns = [
    ["Queue", "lead", ({ queue }) => title(queue, parents.has(queue.name), isFlat)],
    [
      capacity > 0 && `Share of ${words.quantity(resource, capacity)}`,
      "share",
      (own) => [bar(own, capacity), deal(own.name, loans.get(own.name), resource)],
    ],
    ["Held", "figure", ({ used }) => amount(used)],
    rows.some(({ use }) => use) && ["Used", "figure", busy],
    [
      "Guaranteed",
      "figure",
      ({ guaranteed }) => (hasRoom && !guaranteed ? nothing() : amount(guaranteed)),
    ],
    ["Max", "figure", ({ max }) => (hasRoom || max !== undefined ? amount(max) : "0 or none")],
    ["Weight", "figure", ({ queue }) => queue.weight],
    ["Held lately", "figure", ({ queue }) => words.share(queue.recent_use ?? 0)],
    ["Running", "figure", ({ queue }) => tasks(queue, queue.running_tasks, "running")],
    // A job with tasks that wait may be running.
    ["Waiting", "figure", ({ queue }) => tasks(queue, queue.waiting_tasks, "active")],
    shown.some(({ queue }) => queue.budget) && [
      "Budget left",
      "budget",
      ({ queue }) => budget(queue.budget),
    ],
  ];
  return table(
    columns.filter((column) => column !== false),
    shown,
    ({ name }) => name,
  );
}

/**
 * @param {Queue} queue
 * @param {boolean} isParent
 * @param {boolean} isFlat
 */
function title({ name, partition, draining, stopped }, isParent, isFlat) {
  const steps = name.split(".");
  const href = address(isParent ? "/" : "/jobs", { queue: name, partition });
  return h(
    "span.branch",
    { style: { "--depth": String(isFlat ? 0 : steps.length - 1) } },
    h("a", { href, title: name, class: isParent && "parent" }, isFlat ? name : steps.at(-1)),
    draining ? badge("draining") : stopped && badge("stopped"),
  );
}

/**
 * @param {Queue} queue
 * @param {number} count
 * @param {string} state
 */
function tasks({ name, partition }, count, state) {
  const href = address("/jobs", { queue: name, partition, state });
  return count > 0 ? h("a", { href }, words.number(count)) : h("span.faint", {}, "0");
}

/**
 * Layers that all begin at the left, the longest at the back.
 * @param {Row} row
 * @param {number} capacity
 */
function bar({ used, guaranteed, max }, capacity) {
  const layers = {
    allowed: max ?? capacity,
    idle: guaranteed,
    borrowed: used,
    running: Math.min(used, guaranteed),
  };
  const layer = (/** @type {[string, number]} */ [state, figure]) =>
    figure > 0 && h("i", { "data-state": state, style: { width: percent(figure / capacity) } });
  return h("span.layers", { "aria-hidden": "true" }, Object.entries(layers).map(layer));
}

/**
 * @param {string} queue
 * @param {Loans | undefined} loans
 * @param {string} resource
 */
function deal(queue, loans, resource) {
  const family = `${parentOf(queue)}.`;
  /** @type {(verb: string, figure: number, word: string, partners: string[]) => Content} */
  const line = (verb, figure, word, partners) => {
    const most = partners.length > PARTNERS_NAMED ? PARTNERS_NAMED - 1 : PARTNERS_NAMED;
    const names = partners
      .slice(0, most)
      .map((name) => (name.startsWith(family) ? name.slice(family.length) : name));
    if (partners.length > most) names.push(words.count(partners.length - most, "other"));
    const whom = names.length > 0 ? ` ${word} ${words.list(names)}` : "";
    return figure > 0 && h("small", {}, `${verb} ${words.quantity(resource, figure)}${whom}`);
  };
  return (
    loans && [
      line("Borrows", loans.borrows, "from", loans.from),
      line("Lends", loans.lends, "to", loans.to),
    ]
  );
}
