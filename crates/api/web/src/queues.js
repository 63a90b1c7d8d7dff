// The queues of one partition, and their users, for one resource.

import { get, list } from "./api.js";
import { h } from "./dom.js";
import { loans } from "./lending.js";
import { sumOf, useOf } from "./measured.js";
import { parentOf } from "./model.js";
import { choice, empty, field, heading, legend, menu, pageOf } from "./parts.js";
import { adjust } from "./place.js";
import { tree } from "./queue-tree.js";
import { namesMatching } from "./search.js";
import { usersCard } from "./shares.js";
import * as words from "./words.js";

/** @typedef {import("./queue-tree.js").Row} Row */

const PAGE = 100;

/** @type {View} */
export async function queues(_, signal) {
  /** @type {[Queue[], Overview, UserStatus[], QueueMeasured[]]} */
  const [all, { partitions }, users, measures] = await Promise.all([
    list("/queues", signal),
    get("/overview", {}, signal),
    list("/queues/users", signal),
    list("/queues/measures", signal),
  ]);
  const names = [
    ...new Set([...partitions.map(({ name }) => name), ...all.map((own) => own.partition)]),
  ];

  const draw = (/** @type {Place} */ place) => {
    const { search = "", resource: wanted = "cpu" } = place.query;
    const withSome = partitions.find(({ capacity }) => words.amountOf(capacity, wanted) > 0);
    const partition = place.query.partition ?? withSome?.name ?? names[0] ?? "";
    const status = partitions.find(({ name }) => name === partition);
    const here = all.filter((queue) => queue.partition === partition);
    // What only other partitions lend to this one is not in its capacity.
    const lent = here.flatMap((queue) => Object.values(queue.on_lent_room ?? {}));
    const resources = [...new Set([status?.capacity ?? {}, ...lent].flatMap(words.offered))];
    const resource = resources.find((own) => own === wanted) ?? "cpu";
    const holders = measures.filter((own) => own.partition === partition);
    const rows = rowsOf(here, holders, resource);
    const matches = namesMatching(search);
    const found = rows.filter(({ name }) => matches(name));
    const { shown, pages } = pageOf(found, PAGE, place);
    const people = users.filter(({ queue, user }) => matches(queue, user));
    const sharing = usersCard(people, holders, partition, resource);
    const room = roomOf(status, all, resource);
    const setting = {
      resource,
      capacity: words.amountOf(status?.capacity, resource),
      loans: loans(rows, room),
      hasRoom: room.up > 0,
      isFlat: found.length < rows.length,
    };
    return [
      heading(
        "Queues",
        (search || rows.length + users.length > 12) &&
          field(users.length > 0 ? "Queue or user" : "Queue", search, (search) =>
            adjust({ search, page: null }),
          ),
        menu(
          "Partition",
          names.map((name) => [name, `Partition ${name}`]),
          partition,
          (partition) => adjust({ partition, page: null }),
        ),
        choice("Resource", words.resourceOptions(resources), resource, (resource) =>
          adjust({ resource, partition: names.length > 1 && partition }),
        ),
      ),
      !setting.hasRoom &&
        h(
          "p.faint",
          {},
          `No node that takes work here offers any ${words.resourceName(resource)}, so quotas in percent amount to 0.`,
        ),
      shown.length > 0
        ? h("div.card.flush.queues.stacked", {}, tree(rows, shown, setting))
        : !sharing && empty("No queue matches", "Try another search or partition."),
      shown.length > 0 &&
        resources.length > 0 &&
        legend({
          running: "Held, within its guarantee",
          borrowed: "Borrowed",
          idle: "Guaranteed and idle",
          allowed: "Up to its max",
        }),
      pages,
      sharing,
    ];
  };
  return { title: "Queues", draw };
}

/**
 * @param {Queue[]} queues
 * @param {QueueMeasured[]} holders
 * @param {string} resource
 * @returns {Row[]}
 */
function rowsOf(queues, holders, resource) {
  /** @type {Map<string, Row["use"]>} */
  const uses = new Map();
  for (const holder of holders) {
    for (let path = holder.queue; path; path = parentOf(path)) {
      uses.set(path, sumOf([uses.get(path), useOf(holder, resource)]));
    }
  }
  const of = (/** @type {Resources} */ resources) => words.amountOf(resources, resource);
  return queues.map((queue) => ({
    queue,
    name: queue.name,
    used: of(queue.used),
    guaranteed: of(queue.guaranteed),
    max: Object.hasOwn(queue.max, resource) ? of(queue.max) : undefined,
    use: uses.get(queue.name),
    onLentRoom: new Map(
      Object.entries(queue.on_lent_room ?? {}).map(([lender, held]) => [lender, of(held)]),
    ),
  }));
}

/**
 * @param {Partition | undefined} partition
 * @param {Queue[]} queues Of all partitions.
 * @param {string} resource
 * @returns {import("./lending.js").Room}
 */
function roomOf(partition, queues, resource) {
  const of = (/** @type {Resources | undefined} */ own) => words.amountOf(own, resource);
  const guests = new Map();
  for (const queue of queues.filter(({ name }) => !parentOf(name))) {
    for (const [lender, held] of Object.entries(queue.on_lent_room ?? {})) {
      if (lender !== partition?.name) continue;
      guests.set(queue.partition, (guests.get(queue.partition) ?? 0) + of(held));
    }
  }
  const up = of(partition?.capacity) - of(partition?.draining?.capacity);
  return { up, draining: of(partition?.draining?.used), guests };
}
