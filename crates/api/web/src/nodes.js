// The nodes: a map of them all, and a card for each.

import { list } from "./api.js";
import { h } from "./dom.js";
import { focusOf, map } from "./map.js";
import {
  badge,
  card,
  choice,
  empty,
  field,
  heading,
  jobLink,
  legend,
  menu,
  meter,
  noNodes,
  pageOf,
} from "./parts.js";
import { adjust } from "./place.js";
import * as words from "./words.js";

const PAGE = 24;
const MOST_GPUS_DRAWN = 16;

/** @type {[value: string, text: string, test: (node: Machine) => boolean][]} */
const KINDS = [
  ["", "All nodes", () => true],
  ["attention", "Needing attention", (node) => stateOf(node) !== "up"],
  [
    "held",
    "Reserved or claimed",
    (node) => Boolean(node.reserved_for) || node.claimed_for.length > 0,
  ],
  ["idle", "Idle", (node) => node.state === "up" && node.running_tasks === 0],
];

/** @type {View} */
export async function nodes(_, signal) {
  /** @type {Machine[]} */
  const all = await list("/nodes", signal);
  const hasSome = (/** @type {string} */ resource) =>
    all.some((node) => words.amountOf(node.resources, resource) > 0);
  const measures = [
    ...["cpu", "memory", "gpu"].filter(hasSome),
    ...(all.some(({ slots }) => slots) ? ["slots"] : []),
  ];
  // An order that people would choose: n2 comes before n10.
  const { compare } = new Intl.Collator("en", { numeric: true });
  all.sort((left, right) => compare(left.name, right.name));

  const draw = (/** @type {Place} */ place) => {
    if (all.length === 0) return [heading("Nodes"), noNodes()];
    const { search = "", show = "", node } = place.query;
    const measure = measures.find((own) => own === place.query.measure) ?? "cpu";
    const isOfKind = KINDS.find(([value]) => value === show)?.[2];
    const found = all.filter(
      (own) => (isOfKind?.(own) ?? true) && matches(own, search.toLowerCase()),
    );
    const { shown, pages } = pageOf(found, PAGE, place);
    const narrow = (/** @type {Query} */ changes) => adjust({ ...changes, page: null, node: null });
    const measureName = (/** @type {string} */ own) =>
      own === "slots" ? "Slots" : words.resourceName(own);
    const focus = focusOf(found, node);
    return [
      heading(
        ["Nodes ", h("small", {}, words.number(found.length))],
        field("Name or label", search, (search) => narrow({ search })),
        menu(
          "Show",
          KINDS.map(([value, text]) => [value, text]),
          show,
          (show) => narrow({ show }),
        ),
      ),
      found.length === 0 && empty("No node matches", "Try another search or filter."),
      found.length > PAGE &&
        card(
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
              [...Map.groupBy(found, (own) => own.partition)].map(([partition, own]) => [
                h("h3", {}, partition, h("small", {}, ` ${words.count(own.length, "node")}`)),
                map(own, found.length, (node) => look(node, measure), focus),
              ]),
            ),
            h(
              "div.focus",
              { "aria-live": "polite" },
              focus
                ? nodeCard(focus)
                : h("p.faint", {}, "Point at a node, or move to one with the arrow keys."),
            ),
          ),
          legend({
            ramp: `${measureName(measure)} in use`,
            reserved: "Reserved",
            claimed: "Claimed",
            draining: "Draining or troubled",
            down: "Down",
          }),
        ),
      h("div.nodes", { key: "cards" }, shown.map(nodeCard)),
      pages,
    ];
  };
  return { title: "Nodes", draw };
}

/**
 * @param {Machine} node
 * @param {string} search
 */
function matches(node, search) {
  const has = (/** @type {string} */ text) => text.toLowerCase().includes(search);
  return [node.name, node.partition, node.drain?.reason ?? "", ...marks(node)].some(has);
}

/** @param {Machine} node */
function marks({ labels = {}, taints = [] }) {
  return [
    ...Object.entries(labels).map((pair) => pair.join("=")),
    ...taints.map((taint) => `taint ${taint}`),
  ];
}

/** @param {Machine} node */
function stateOf({ state, connected, problems }) {
  if (state === "down") return state;
  if (!connected) return "disconnected";
  return problems.length > 0 ? "troubled" : state;
}

/**
 * @param {Machine} node
 * @param {string} measure
 * @returns {import("./map.js").Look}
 */
function look(node, measure) {
  const state = stateOf(node);
  const load =
    measure === "slots"
      ? node.running_tasks / node.ready_slots
      : words.amountOf(node.used, measure) / words.amountOf(node.resources, measure);
  if (state !== "up") return { load, mark: state === "down" ? "down" : "draining" };
  if (node.claimed_for.length > 0) return { load, mark: "claimed" };
  return node.reserved_for ? { load, mark: "reserved" } : { load };
}

/** @param {Machine} node */
function nodeCard(node) {
  const gauge = (/** @type {string} */ resource) => {
    const [used, whole] = [
      words.amountOf(node.used, resource),
      words.amountOf(node.resources, resource),
    ];
    const bar =
      resource === "gpu" && whole <= MOST_GPUS_DRAWN
        ? devices(used, whole)
        : meter(whole, { running: used });
    return line(
      words.resourceName(resource),
      bar,
      `${words.amount(resource, used)} / ${words.amount(resource, whole)}`,
    );
  };
  const { slots, ready_slots: ready, running_tasks: running } = node;
  const hold = (/** @type {string} */ state, /** @type {number} */ job) =>
    h(
      "p.hold",
      {},
      h("i.swatch", { "data-state": state }),
      `${words.sentence(state)} for `,
      jobLink(job),
    );
  return h(
    "article.card.node",
    { key: node.name },
    h("header", {}, h("h3", {}, node.name), badge(stateOf(node))),
    h(
      "div.gauges",
      {},
      words.offered(node.resources).map(gauge),
      slots
        ? line(
            "Slots",
            meter(slots, { running, idle: ready - running }),
            `${running} busy of ${ready}`,
          )
        : line("Tasks", h("span"), words.number(running)),
    ),
    node.reserved_for && hold("reserved", node.reserved_for),
    node.claimed_for.map((job) => hold("claimed", job)),
    node.drain && drainNote(node.drain),
    node.problems.map((problem) => h("p.refusal", {}, words.sentence(problem))),
    node.other_schedulers && otherUse(node.other_schedulers),
    node.unenforced && h("p.faint", {}, `Limits not enforced: ${node.unenforced.join(", ")}`),
    node.notes?.map((note) => h("p.faint", {}, words.sentence(note))),
    h(
      "ul.chips",
      {},
      [
        node.partition !== "default" && `partition ${node.partition}`,
        ...marks(node),
        node.version && `allot ${node.version}`,
      ].map((mark) => mark && h("li", {}, mark)),
    ),
  );
}

/** @param {Schemas["OtherUse"]} use */
function otherUse({ pods, used }) {
  const amounts = words.offered(used).map((own) => words.quantity(own, words.amountOf(used, own)));
  const taken = [words.count(pods, "pod"), ...amounts].join(", ");
  return h("p.faint", {}, `Other schedulers have the rest of it: ${taken}`);
}

/** @param {Schemas["Drain"]} drain */
function drainNote({ user, time, reason }) {
  return h("p.drain", {}, `Drained by ${user} ${words.ago(time)}`, reason && `: ${reason}`);
}

/** @type {(name: string, bar: Tag, figures: string) => Content} */
const line = (name, bar, figures) => [h("span", {}, name), bar, h("span.figure", {}, figures)];

/**
 * A box for each GPU. The server gives only their sum, so the first are filled first.
 * @param {number} used
 * @param {number} whole
 */
function devices(used, whole) {
  const device = (/** @type {unknown} */ _, /** @type {number} */ index) =>
    meter(1, { running: used - index });
  return h("span.devices", { "aria-hidden": "true" }, Array.from({ length: whole }, device));
}
