// The cluster at a glance: what it has, what needs attention, and who has used it lately.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { card, choice, heading, menu, meter, noNodes } from "./parts.js";
import { address, adjust, refine, varied } from "./place.js";
import * as words from "./words.js";

/** @type {[string, string][]} */
const SPANS = [
  ["10m", "10 min"],
  ["1h", "Hour"],
  ["1d", "Day"],
];
/** @type {("cpu" | "memory" | "gpu")[]} */
const CHARTED = ["cpu", "memory", "gpu"];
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
};

/** @type {View} */
export async function overview({ query: { partition = "", queue, span = "1h" } }, signal) {
  /** @type {[Overview, Schemas["History"]]} */
  const [{ partitions, attention }, history] = await Promise.all([
    get("/overview", {}, signal),
    get("/history", { partition, queue, span }, signal),
  ]);
  const chosen = partitions.filter(({ name }) => !partition || name === partition);
  const resources = CHARTED.filter((resource) => total(chosen, "capacity", resource) > 0);
  /** @type {[string, string][]} */
  const names = partitions.map(({ name }) => [name, name]);

  const draw = (/** @type {Place} */ { query }) => {
    if (attention[0]?.code === "no_nodes" && chosen.length === 0) {
      return [heading("Overview"), noNodes()];
    }
    const resource = resources.find((own) => own === query.resource) ?? "cpu";
    const lines = (/** @type {typeof resource | "waiting_tasks"} */ figure) =>
      history.queues.map((own) => ({
        name: own.name,
        href: address("/jobs", { queue: own.name }),
        values: own[figure],
      }));
    const ceiling = queue ? 0 : total(chosen, "capacity", resource);
    const options = resources.map(
      (own) => /** @type {[string, string]} */ ([own, words.resourceName(own)]),
    );
    return [
      heading(
        "Overview",
        names.length > 1 &&
          menu("Partition", [["", "All partitions"], ...names], partition, (partition) =>
            refine({ partition }),
          ),
        choice("Period", SPANS, span, (span) => refine({ span })),
      ),
      tiles(chosen, resources),
      attention.length > 0 &&
        card("Needs attention", null, h("ul.concerns", {}, attention.map(concern))),
      queue &&
        h(
          "p.scope",
          {},
          `The queues under ${queue}. `,
          h("a", { href: varied({ queue: null }) }, "Show all"),
        ),
      h(
        "div.pair",
        { key: "charts" },
        card(
          "Use by queue",
          choice("Resource", options, resource, (resource) => adjust({ resource })),
          chart(
            history.times,
            lines(resource),
            resource,
            ceiling,
            "Nothing has run in this period",
          ),
        ),
        card(
          "Waiting tasks",
          null,
          chart(history.times, lines("waiting_tasks"), "tasks", 0, "Nothing has had to wait"),
        ),
      ),
    ];
  };
  return { title: "Overview", draw };
}

/**
 * @param {Partition[]} partitions
 * @param {"capacity" | "used"} which
 * @param {string} resource
 */
function total(partitions, which, resource) {
  return partitions.reduce((sum, own) => sum + words.amountOf(own[which], resource), 0);
}

/**
 * @param {Partition[]} partitions
 * @param {string[]} resources
 */
function tiles(partitions, resources) {
  const sum = (/** @type {keyof Partition & (`nodes_${string}` | `${string}_tasks`)} */ key) =>
    partitions.reduce((sum, own) => sum + own[key], 0);
  const [up, draining, down] = [sum("nodes_up"), sum("nodes_draining"), sum("nodes_down")];
  const [running, pending] = [sum("running_tasks"), sum("waiting_tasks")];
  const unwell = Object.entries({ down, draining }).filter(([, count]) => count > 0);
  const notes = unwell.map(([state, count]) => `${words.number(count)} ${state}`).join(", ");

  /** @type {(href: string, title: string, figure: string, unit: string, bar: Tag, note: string) => Tag} */
  const tile = (href, title, figure, unit, bar, note) =>
    h(
      "a.card.tile",
      { href },
      h("h2", {}, title),
      h("p", {}, h("strong", {}, figure), ` ${unit}`),
      bar,
      h("small", {}, note),
    );
  const load = (/** @type {string} */ resource) => {
    const [used, whole] = [
      total(partitions, "used", resource),
      total(partitions, "capacity", resource),
    ];
    const share = `${Math.round((100 * used) / whole)}%`;
    const others = partitions.reduce(
      (sum, own) => sum + words.amountOf(own.other_schedulers?.used ?? {}, resource),
      0,
    );
    const more = others > 0 ? `; other schedulers take ${words.amount(resource, others)} more` : "";
    const note = `${words.amount(resource, used)} of ${words.amount(resource, whole)}${more}`;
    const bar = meter(whole, { running: used });
    return tile(
      address("/queues", { resource }),
      words.resourceName(resource),
      share,
      "in use",
      bar,
      note,
    );
  };
  const tasks = meter(running + pending, { running, pending });
  const nodes = meter(up + draining + down, { up, draining, down });
  return h(
    "div.tiles",
    { key: "tiles" },
    tile(
      address("/jobs"),
      "Tasks",
      words.number(running),
      "running",
      tasks,
      `${words.number(pending)} waiting`,
    ),
    tile(address("/nodes"), "Nodes", words.number(up), "up", nodes, notes || "None is down"),
    resources.map(load),
  );
}

/** @param {Concern} concern */
function concern({ code, message, node, queue, job }) {
  let href = LISTS[code];
  if (node) href = address("/nodes", { search: node, node });
  if (queue) href = address("/jobs", { queue, state: "pending" });
  if (job) href = address(`/jobs/${job}`);
  const state = code === "node_down" || code === "no_nodes" ? "down" : "pending";
  return h("li", { "data-state": state }, h("a", { href }, words.sentence(message)));
}
