// The list of jobs, newest first.

import { get, now } from "./api.js";
import { h } from "./dom.js";
import { heldMeter, idleness, MEASURED, measuredTasks, useOf } from "./measured.js";
import {
  badge,
  empty,
  field,
  heading,
  jobLink,
  menu,
  meter,
  name,
  nothing,
  pager,
  prose,
  scope,
  table,
  when,
} from "./parts.js";
import { address, refine, varied } from "./place.js";
import * as words from "./words.js";

const PAGE = 50;

/** @type {[string, string][]} */
const STATES = [
  ["", "Any state"],
  ["active", "Pending or running"],
  ["pending", "Pending"],
  ["running", "Running"],
  ["succeeded", "Succeeded"],
  ["failed", "Failed"],
  ["cancelled", "Cancelled"],
];

/** @type {View} */
export async function jobs({ query: asked }, signal, identity) {
  const { search, state, queue, user, partition, node, page } = asked;
  // A link names a queue or a user exactly. What is typed may be any part of one.
  const filter = {
    ...(state === "active" ? {} : { all: true, state }),
    search: search?.trim(),
    queue_search: asked.queue_search?.trim().replace(/^root\./, ""),
    user_search: asked.user_search?.trim(),
    queue,
    user,
    partition,
    node,
  };
  /** @type {Page<JobSummary>} */
  const { items, next } = await get(
    "/jobs",
    { ...filter, page, newest_first: true, limit: PAGE },
    signal,
  );
  // A new leader has other records, so the identity that was read at first will not do.
  const known = identity.read_only ? await get("/identity", {}, signal) : identity;
  const id = search?.match(/^\s*#?(\d+)\s*$/)?.[1];
  const none =
    Object.keys(asked).length > 0
      ? empty("No job matches", h("a", { href: address("/jobs") }, "Clear the filters"))
      : empty(
          "No jobs yet",
          "Submit one, and it appears here.",
          identity.read_only ? undefined : "allot submit --tasks 4 -- sleep 60",
        );

  const draw = (/** @type {Place} */ { query }) => [
    heading(
      "Jobs",
      field("Name or id", query.search, (search) => refine({ search })),
      field("Queue", query.queue ?? query.queue_search, (queue_search) =>
        refine({ queue_search, queue: null }),
      ),
      field("User", query.user ?? query.user_search, (user_search) =>
        refine({ user_search, user: null }),
      ),
      menu("State", STATES, query.state ?? "", (state) => refine({ state })),
    ),
    partition && scope(`The jobs of partition ${partition}`, { partition: null }),
    node && scope(`The jobs of node ${node}`, { node: null }),
    id && h("p.scope", {}, jobLink(Number(id), `Go to job ${id}`)),
    items.length === 0 ? none : h("div.card.flush.jobs", { key: "list" }, listing(items, query)),
    pager(null, { Newest: page && varied({ page: null }), Older: next && varied({ page: next }) }),
    extent(known),
  ];
  return { title: "Jobs", draw };
}

/** What the list leaves out on Kubernetes. @param {Identity} identity */
function extent({ namespaces, records_begin: begin }) {
  return (
    begin &&
    h(
      "p.faint",
      {},
      namespaces && `Your namespaces: ${namespaces.join(", ")}. `,
      "The record of ended jobs begins ",
      when(begin.ended_jobs),
      ".",
    )
  );
}

/**
 * @param {JobSummary[]} jobs
 * @param {Query} filters Those that stay when a job's queue or user is followed.
 */
export function listing(jobs, filters) {
  const only = (/** @type {"queue" | "user"} */ key) => (/** @type {JobSummary} */ job) => {
    const narrowed = { ...filters, [key]: job[key], [`${key}_search`]: null, page: null };
    return h("a.quiet", { href: address("/jobs", narrowed) }, job[key]);
  };
  const note = (/** @type {JobSummary} */ { message, reason, measured }) => {
    const idle = idleness(measured);
    const text = message ?? (idle ? `GPUs idle for ${idle}` : reason && words.spaced(reason));
    return text && h("small", { title: text }, prose(text));
  };
  const done = (/** @type {JobSummary} */ { tasks, counts: { succeeded, failed } }) =>
    h(
      "span.done",
      {},
      meter(tasks, { succeeded, failed }),
      h("small", {}, `${words.number(succeeded)} / ${words.number(tasks)}`),
    );
  /** @type {(Column<JobSummary> | false)[]} */
  const columns = [
    ["ID", "figure faint", (job) => job.id],
    ["Name", "name", (job) => jobLink(job.id, name(job.name))],
    ["State", "state", (job) => [badge(job.state), note(job)]],
    ["Tasks done", "wide", done],
    jobs.some(({ measured }) => measured) && ["Used of what it holds", "usage", uses],
    ["Queue", "owner wide", only("queue")],
    ["User", "owner who", only("user")],
    ["Submitted", "figure widest", (job) => when(job.submitted)],
    [
      "Run time",
      "figure wide",
      ({ started, ended }) => (started ? words.span((ended ?? now()) - started) : nothing()),
    ],
  ];
  const shown = columns.filter((column) => column !== false);
  return h(
    "div.listing",
    {},
    table(shown, jobs, (job) => job.id),
  );
}

/** @param {JobSummary} job */
function uses(job) {
  const { measured } = job;
  const gauge = (/** @type {string} */ resource) => {
    const use = useOf(measured, resource);
    if (!use?.held) return h("span");
    const title = `${words.amount(resource, use.busy)} of ${words.quantity(resource, use.held)}`;
    const label = resource === "memory" ? "Mem" : words.resourceName(resource);
    const text = h("small", {}, `${label} ${words.share(use.busy / use.held)}`);
    return h("span", { title }, text, heldMeter(use.held, use.held, use));
  };
  const part = measuredTasks(job);
  return measured && h("span.uses", {}, MEASURED.map(gauge), part && h("small", {}, part));
}
