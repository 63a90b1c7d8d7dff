// The nodes: a map of them all, and a card for each.

import { list } from "./api.js";
import { h } from "./dom.js";
import { focusOf, map } from "./map.js";
import { HELD_LEGEND, MEASURED } from "./measured.js";
import { badges, chips, gauges, remarks, statesOf } from "./node-parts.js";
import {
  card,
  choice,
  empty,
  field,
  heading,
  legend,
  menu,
  noNodes,
  pageOf,
  partitionMenu,
  scope,
} from "./parts.js";
import { adjust, nodeAddress } from "./place.js";
import { nodesMatching } from "./search.js";
import { isOpen, windowsByNode } from "./windows.js";
import * as words from "./words.js";

/** @typedef {(node: Machine) => WindowStatus[]} WindowsOf */

const PAGE = 24;

/** @type {[value: string, text: string, test: (node: Machine) => boolean][]} */
const KINDS = [
  ["", "All nodes", () => true],
  ["attention", "Needing attention", (node) => statesOf(node)[0] !== "up"],
  [
    "held",
    "Reserved or claimed",
    (node) => Boolean(node.reserved_for) || node.claimed_for.length > 0,
  ],
  ["idle", "Idle", (node) => node.state === "up" && node.running_tasks === 0],
  [
    "unused",
    "With an unused GPU",
    ({ gpus = [] }) => gpus.some((gpu) => gpu.held > 0 && gpu.busy_percent === 0),
  ],
];

/** @type {View} */
export async function nodes(_, signal) {
  /** @type {[Machine[], WindowStatus[]]} */
  const [all, windows] = await Promise.all([list("/nodes", signal), list("/windows", signal)]);
  const hasSome = (/** @type {string} */ resource) =>
    all.some((node) => words.amountOf(node.resources, resource) > 0);
  const measures = [
    ...MEASURED.filter(hasSome),
    ...(all.some(({ slots }) => slots) ? ["slots"] : []),
  ];
  // An order that people would choose: n2 comes before n10.
  const { compare } = new Intl.Collator("en", { numeric: true });
  all.sort((left, right) => compare(left.name, right.name));
  const partitions = [...new Set(all.map(({ partition }) => partition))].sort(compare);
  const kept = windowsByNode(windows, all);
  /** @type {WindowsOf} */
  const windowsOf = ({ name }) => kept.get(name) ?? [];

  const draw = (/** @type {Place} */ place) => {
    if (all.length === 0) return [heading("Nodes"), noNodes()];
    const { search = "", show = "", partition = "", window } = place.query;
    const isOfKind = KINDS.find(([value]) => value === show)?.[2] ?? (() => true);
    const found = all
      .filter((node) => isOfKind(node) && (!partition || node.partition === partition))
      .filter((node) => !window || windowsOf(node).some(({ name }) => name === window))
      .filter(nodesMatching(search));
    const { shown, pages } = pageOf(found, PAGE, place);
    const narrow = (/** @type {Query} */ changes) => adjust({ ...changes, page: null, node: null });
    return [
      heading(
        ["Nodes ", h("small", {}, words.number(found.length))],
        field("Name or label", search, (search) => narrow({ search })),
        partitionMenu(partitions, partition, (partition) => narrow({ partition })),
        menu(
          "Show",
          KINDS.map(([value, text]) => [value, text]),
          show,
          (show) => narrow({ show }),
        ),
      ),
      window && scope(`The nodes of window ${window}`, { window: null }),
      found.length === 0 && empty("No node matches", "Try another search or filter."),
      found.length > PAGE && atlas(found, measures, windowsOf, place),
      h(
        "div.nodes",
        { key: "cards" },
        shown.map((node) => nodeCard(node, windowsOf(node))),
      ),
      shown.length > 0 && legend(HELD_LEGEND),
      pages,
    ];
  };
  return { title: "Nodes", draw };
}

/**
 * @param {Machine[]} nodes
 * @param {string[]} measures What the squares can be shaded by.
 * @param {WindowsOf} windowsOf
 * @param {Place} place
 */
function atlas(nodes, measures, windowsOf, { query }) {
  const measure = measures.find((own) => own === query.measure) ?? "cpu";
  const measureName = (/** @type {string} */ own) =>
    own === "slots" ? "Slots" : words.resourceName(own);
  const focus = focusOf(nodes, query.node);
  const lookOf = (/** @type {Machine} */ node) => look(node, measure, windowsOf(node));
  return card(
    "Occupancy",
    choice(
      "Shade by",
      measures.map((own) => [own, measureName(own)]),
      measure,
      (measure) => adjust({ measure }),
    ),
    h(
      "div.atlas",
      {},
      h(
        "div",
        {},
        [...Map.groupBy(nodes, (own) => own.partition)].map(([partition, own]) => [
          h("h3", {}, partition, h("small", {}, ` ${words.count(own.length, "node")}`)),
          map(own, nodes.length, lookOf, focus),
        ]),
      ),
      h(
        "div.focus",
        { "aria-live": "polite" },
        focus
          ? nodeCard(focus, windowsOf(focus))
          : h("p.faint", {}, "Point at a node, or move to one with the arrow keys."),
      ),
    ),
    legend({
      ramp: `${measureName(measure)} held`,
      reserved: "Reserved",
      claimed: "Claimed",
      window: "In a window",
      draining: "Draining",
      troubled: "Troubled",
      down: "Down",
    }),
  );
}

/**
 * @param {Machine} node
 * @param {string} measure
 * @param {WindowStatus[]} windows
 * @returns {import("./map.js").Look}
 */
function look(node, measure, windows) {
  const [state = "up"] = statesOf(node);
  const load =
    measure === "slots"
      ? node.running_tasks / node.ready_slots
      : words.amountOf(node.used, measure) / words.amountOf(node.resources, measure);
  if (state !== "up") return { load, mark: state === "disconnected" ? "troubled" : state };
  if (node.claimed_for.length > 0) return { load, mark: "claimed" };
  if (node.reserved_for) return { load, mark: "reserved" };
  return windows.some(isOpen) ? { load, mark: "window" } : { load };
}

/**
 * @param {Machine} node
 * @param {WindowStatus[]} windows
 */
function nodeCard(node, windows) {
  const title = h("h3", {}, h("a", { href: nodeAddress(node.name) }, node.name));
  return h(
    "article.card.node",
    { key: node.name },
    h("header", {}, title, badges(node)),
    gauges(node),
    remarks(node, windows),
    chips(node),
  );
}
