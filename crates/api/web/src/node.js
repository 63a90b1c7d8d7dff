// One node: what it holds, each of its GPUs, and its jobs.

import { get, list } from "./api.js";
import { h } from "./dom.js";
import { listing } from "./jobs.js";
import { HELD_LEGEND } from "./measured.js";
import { badges, chips, gauges, gpuMeter, remarks } from "./node-parts.js";
import { card, empty, heading, jobLink, legend, name, nothing, table } from "./parts.js";
import { address, nodeIn } from "./place.js";
import { windowsByNode } from "./windows.js";
import * as words from "./words.js";

const MOST_JOBS = 100;

/** @type {View} */
export async function node({ path }, signal) {
  const wanted = nodeIn(path);
  /** @type {[Page<Machine>, Page<JobSummary>, WindowStatus[]]} */
  const [{ items }, jobs, windows] = await Promise.all([
    get("/nodes", { name: wanted, limit: 1 }, signal),
    get("/jobs", { node: wanted, stopping: true, limit: MOST_JOBS }, signal),
    list("/windows", signal),
  ]);
  const own = items.find((found) => found.name === wanted);
  if (!own) {
    const advice = h("a", { href: address("/nodes") }, "Go to the nodes");
    const draw = () => [heading("Not found"), empty(`There is no node ${wanted}`, advice)];
    return { title: "Not found", draw };
  }
  const kept = windowsByNode(windows, [own]).get(own.name) ?? [];
  const all = (/** @type {string} */ text, /** @type {string} */ state) =>
    h("a", { href: address("/jobs", { node: own.name, state }) }, text);
  const draw = () => [
    heading([own.name, " ", badges(own)]),
    h(
      "div.pair",
      { key: "room" },
      h(
        "section.card.node.single",
        {},
        h("h2", {}, "Resources"),
        gauges(own),
        legend(HELD_LEGEND),
        remarks(own, kept),
        chips(own),
      ),
      own.gpus && card("GPUs", null, h("div.gpus", {}, devices(own.gpus, jobs.items))),
    ),
    card(
      "Jobs",
      all("All that have run here", ""),
      jobs.items.length > 0
        ? listing(jobs.items, { node: own.name, state: "active" })
        : h("p.faint", {}, "None of the jobs that you can see runs here."),
      jobs.next && h("p", {}, all("More jobs run here", "active")),
    ),
  ];
  return { title: own.name, draw };
}

/**
 * @param {NodeGpu[]} gpus
 * @param {JobSummary[]} jobs
 */
function devices(gpus, jobs) {
  const names = new Map(jobs.map((job) => [job.id, job.name]));
  const link = (/** @type {number} */ id, /** @type {number} */ index) => {
    const known = names.get(id);
    return [index > 0 && ", ", known ? jobLink(id, name(known)) : jobLink(id)];
  };
  const memory = (/** @type {NodeGpu} */ { memory, total_memory: whole }) => {
    if (typeof memory !== "number") return nothing();
    return whole ? words.fraction("memory", memory, whole) : words.amount("memory", memory);
  };
  const used = (/** @type {NodeGpu} */ { busy_percent: busy }) =>
    typeof busy === "number" ? `${busy}%` : nothing();
  return table(
    [
      ["GPU", "device", (gpu) => h("span.done", {}, gpu.gpu, gpuMeter(gpu))],
      [
        "Held",
        "figure",
        ({ held }) => (held > 0 ? words.share(held / 1000) : h("span.faint", {}, "free")),
      ],
      ["Used", "figure", used],
      ["Memory", "figure", memory],
      ["Jobs", "holders", (gpu) => gpu.jobs.map(link)],
    ],
    gpus,
    ({ gpu }) => gpu,
  );
}
