// The cluster at a glance: what it has, what needs attention, and who has held it lately.

import { get, list } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { MEASURED } from "./measured.js";
import { card, choice, heading, noNodes, partitionMenu, prose, scope } from "./parts.js";
import { address, adjust, nodeAddress, refine } from "./place.js";
import { tiles, total } from "./tiles.js";
import { unusedCard } from "./unused.js";
import { windowsCard } from "./windows.js";
import * as words from "./words.js";

const MOST_NODES_READ = 1000;
/** @type {[string, string][]} */
const SPANS = [
  ["10m", "10 min"],
  ["1h", "Hour"],
  ["1d", "Day"],
];
/** @type {Record<Concern["code"], string>} */
const LISTS = {
  no_nodes: address("/nodes"),
  node_down: address("/nodes", { show: "attention" }),
  node_problem: address("/nodes", { show: "attention" }),
  job_cannot_start: address("/jobs", { state: "pending" }),
  queue_under_guarantee: address("/queues"),
  long_wait: address("/jobs", { state: "pending" }),
  idle_reservation: address("/nodes"),
  user_backlog: address("/jobs", { state: "pending" }),
  idle_gpu: address("/nodes", { show: "unused" }),
};

/** @type {View} */
export async function overview({ query: { partition = "", queue, span = "1h" } }, signal) {
  /** @type {[Overview, Schemas["History"], QueueMeasured[], WindowStatus[]]} */
  const [{ partitions, attention }, history, measures, windows] = await Promise.all([
    get("/overview", {}, signal),
    get("/history", { partition, queue, span }, signal),
    list("/queues/measures", signal),
    list("/windows", signal),
  ]);
  // The overview counts a node as up also if it is not connected, or has another problem.
  /** @type {Page<Machine>} */
  const nodes = attention.some(({ code }) => code === "node_problem")
    ? await get("/nodes", { limit: MOST_NODES_READ }, signal)
    : { items: [] };
  const chosen = partitions.filter(({ name }) => !partition || name === partition);
  const resources = MEASURED.filter((resource) => total(chosen, "capacity", resource) > 0);
  const holders = measures.filter(
    (own) =>
      (!partition || own.partition === partition) &&
      (!queue || `${own.queue}.`.startsWith(`${queue}.`)),
  );

  const draw = (/** @type {Place} */ { query }) => {
    if (attention[0]?.code === "no_nodes" && chosen.length === 0) {
      return [heading("Overview"), noNodes()];
    }
    const resource = resources.find((own) => own === query.resource) ?? "cpu";
    /** @type {(figure: typeof resource | "waiting_tasks", state: string) => import("./chart.js").Line[]} */
    const lines = (figure, state) =>
      history.queues.map((own) => ({
        name: own.name,
        href: address("/jobs", { queue: own.name, partition, state }),
        values: own[figure],
      }));
    const ceiling = queue ? 0 : total(chosen, "capacity", resource);
    const [held, waiting] = [lines(resource, ""), lines("waiting_tasks", "active")];
    const names = partitions.map(({ name }) => name);
    return [
      heading(
        "Overview",
        partitionMenu(names, partition, (partition) => refine({ partition })),
        choice("Period", SPANS, span, (span) => refine({ span })),
      ),
      tiles(chosen, resources, partition, nodes),
      h(
        "div.pair",
        { key: "findings" },
        attention.length > 0 &&
          card("Needs attention", null, h("ul.concerns", {}, attention.map(concern))),
        unusedCard(holders, query.unused),
      ),
      queue && scope(`The queues under ${queue}`, { queue: null }),
      h(
        "div.pair",
        { key: "charts" },
        card(
          "Held by queue",
          choice("Resource", words.resourceOptions(resources), resource, (resource) =>
            adjust({ resource }),
          ),
          chart(history.times, held, resource, ceiling, "Nothing has run in this period"),
        ),
        card(
          "Waiting tasks",
          null,
          chart(history.times, waiting, "tasks", 0, "Nothing has had to wait"),
        ),
      ),
      windowsCard(windows),
    ];
  };
  return { title: "Overview", draw };
}

/** @param {Concern} concern */
function concern({ code, message, node, queue, partition, job }) {
  let href = LISTS[code];
  if (node) href = nodeAddress(node);
  if (queue) href = address("/jobs", { queue, partition, state: "pending" });
  if (job) href = address(`/jobs/${job}`);
  const state = code === "node_down" || code === "no_nodes" ? "down" : "pending";
  return h("li", { "data-state": state }, h("a", { href }, prose(words.sentence(message))));
}
