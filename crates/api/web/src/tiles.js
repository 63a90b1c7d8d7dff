// The overview's figures of now: tasks, nodes and each resource.

import { h } from "./dom.js";
import { heldMeter, measuredPart, sumOf, useOf } from "./measured.js";
import { statesOf } from "./node-parts.js";
import { meter } from "./parts.js";
import { address } from "./place.js";
import * as words from "./words.js";

/**
 * @param {Partition[]} partitions
 * @param {"capacity" | "used"} which
 * @param {string} resource
 */
export function total(partitions, which, resource) {
  return partitions.reduce((sum, own) => sum + words.amountOf(own[which], resource), 0);
}

/**
 * @param {Partition[]} partitions
 * @param {string[]} resources
 * @param {string} partition The one that was chosen, if any. Each tile leads to the same.
 * @param {Page<Machine>} nodes The first of them, where any has a problem.
 */
export function tiles(partitions, resources, partition, nodes) {
  const sum = (/** @type {keyof Partition & (`nodes_${string}` | `${string}_tasks`)} */ key) =>
    partitions.reduce((sum, own) => sum + own[key], 0);
  const [draining, down] = [sum("nodes_draining"), sum("nodes_down")];
  const states = nodes.items
    .filter((node) => node.state === "up" && (!partition || node.partition === partition))
    .flatMap(statesOf);
  const counted = (/** @type {string} */ state) => states.filter((own) => own === state).length;
  const [disconnected, troubled] = [counted("disconnected"), counted("troubled")];
  const up = Math.max(0, sum("nodes_up") - disconnected - troubled);
  const [running, pending] = [sum("running_tasks"), sum("waiting_tasks")];
  const unwell = { troubled, disconnected, draining, down };
  const notes = Object.entries(unwell)
    .filter(([, count]) => count > 0)
    .map(([state, count]) => `${words.number(count)} ${state}`);
  if (nodes.next) notes.push("not all problems are counted");
  return h(
    "div.tiles",
    { key: "tiles" },
    tile(
      address("/jobs", { partition, state: "active" }),
      "Tasks",
      [figure(words.number(running), "running")],
      meter(running + pending, { running, pending }),
      `${words.number(pending)} waiting`,
    ),
    tile(
      address("/nodes", { partition }),
      "Nodes",
      [figure(words.number(up), "up")],
      meter(sum("nodes_up") + draining + down, { up, ...unwell }),
      words.sentence(notes.join(", ")) || "None is down",
    ),
    resources.map((resource) => load(partitions, resource, partition)),
  );
}

/**
 * @param {Partition[]} partitions
 * @param {string} resource
 * @param {string} partition
 */
function load(partitions, resource, partition) {
  const [held, whole] = [
    total(partitions, "used", resource),
    total(partitions, "capacity", resource),
  ];
  const use = sumOf(partitions.map(({ measured }) => useOf(measured, resource)));
  const others = partitions.reduce(
    (sum, own) => sum + words.amountOf(own.other_schedulers?.used, resource),
    0,
  );
  const amount = (/** @type {number} */ own) => words.amount(resource, own);
  const more = others > 0 ? `; other schedulers take ${amount(others)} more` : "";
  const part = measuredPart(resource, held, use);
  const used = use && (part ? amount(use.busy) : words.share(use.busy / whole));
  return tile(
    address("/queues", { partition, resource }),
    words.resourceName(resource),
    [
      figure(words.share(held / whole), "held"),
      used && h("span", {}, h("b", {}, used), " used", part && ` ${part}`),
    ],
    heldMeter(whole, held, use),
    `${amount(held)} of ${amount(whole)}${more}`,
  );
}

/** @type {(text: string, unit: string) => Tag} */
const figure = (text, unit) => h("span", {}, h("strong", {}, text), ` ${unit}`);

/** @type {(href: string, title: string, figures: Content, bar: Tag, note: string) => Tag} */
const tile = (href, title, figures, bar, note) =>
  h("a.card.tile", { href }, h("h2", {}, title), h("p", {}, figures), bar, h("small", {}, note));
