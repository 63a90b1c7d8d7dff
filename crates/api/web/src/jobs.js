// The list of jobs, newest first.

import { get, now } from "./api.js";
import { h } from "./dom.js";
import {
  badge,
  empty,
  field,
  heading,
  jobLink,
  menu,
  name,
  pager,
  progress,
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
export async function jobs({ query: { search, state, queue, user, page } }, signal, identity) {
  const states = state === "active" ? {} : { all: true, state };
  const filter = { ...states, search: search?.trim(), queue: queue?.trim(), user: user?.trim() };
  /** @type {Page<JobSummary>} */
  const { items, next } = await get(
    "/jobs",
    { ...filter, page, newest_first: true, limit: PAGE },
    signal,
  );
  // A new leader has other records, so the identity that was read at first will not do.
  const known = identity.read_only ? await get("/identity", {}, signal) : identity;
  const id = search?.match(/^\s*#?(\d+)\s*$/)?.[1];
  const nothing =
    search || state || queue || user || page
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
      field("Queue", query.queue, (queue) => refine({ queue })),
      field("User", query.user, (user) => refine({ user })),
      menu("State", STATES, query.state ?? "", (state) => refine({ state })),
    ),
    id && h("p.scope", {}, jobLink(Number(id), `Go to job ${id}`)),
    items.length === 0 ? nothing : h("div.card.flush.jobs", { key: "list" }, listing(items)),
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

/** @param {JobSummary[]} jobs */
function listing(jobs) {
  const only = (/** @type {"queue" | "user"} */ key) => (/** @type {JobSummary} */ job) =>
    h("a.quiet", { href: varied({ [key]: job[key], page: null }) }, job[key]);
  const note = (/** @type {JobSummary} */ { message, reason }) => {
    const text = message ?? (reason && words.spaced(reason));
    return text && h("small", { title: text }, text);
  };
  const done = (/** @type {JobSummary} */ job) =>
    h("small", {}, `${words.number(job.counts.succeeded)} / ${words.number(job.tasks)}`);
  return table(
    [
      ["ID", "figure faint", (job) => job.id],
      ["Name", "name", (job) => jobLink(job.id, name(job.name))],
      ["State", "state", (job) => [badge(job.state), note(job)]],
      ["Tasks done", "wide", (job) => h("span.done", {}, progress(job), done(job))],
      ["Queue", "wide", only("queue")],
      ["User", "wide", only("user")],
      ["Submitted", "figure wide", (job) => when(job.submitted)],
      [
        "Run time",
        "figure wide",
        ({ started, ended }) =>
          started ? words.span((ended ?? now()) - started) : h("span.faint", {}, "–"),
      ],
    ],
    jobs,
    (job) => job.id,
  );
}
