// One job: why it waits, what it asked for, what it uses, its attempts and its output.

import { buttons, outcome } from "./actions.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { isLive } from "./model.js";
import { output } from "./output.js";
import { badge, card, facts, heading, jobLink, legend, meter, name, when } from "./parts.js";
import { address } from "./place.js";
import { timeline } from "./timeline.js";
import { use } from "./use.js";
import { failedTasks, verdicts } from "./verdicts.js";
import * as words from "./words.js";

const ATTEMPTS_PER_PAGE = 25;

/** @type {View} */
export async function job({ path, query: { page, task, failed } }, signal, identity) {
  /** @type {Promise<Job>} */
  const itself = get(path, {}, signal);
  /** @type {[Job, Explanation, Page<Attempt>, Attempt[], JobMeasures | undefined]} */
  const [job, explanation, attempts, failures, measures] = await Promise.all([
    itself,
    get(`${path}/why`, {}, signal),
    get(`${path}/attempts`, { page, task, failed, limit: ATTEMPTS_PER_PAGE }, signal),
    itself.then((job) => failedTasks(job, signal)),
    identity.read_only ? undefined : get(`${path}/measures`, { task }, signal),
  ]);
  signal.throwIfAborted();
  const drawOutput = identity.read_only ? undefined : output(job, task);
  const measured = task ? attempts.items.find((own) => own.measured)?.measured : job.measured;

  const draw = (/** @type {Place} */ place) => [
    heading(
      [name(job.name), h("small", {}, ` job ${job.id} `), badge(job.state)],
      job.may_manage && !identity.read_only && buttons(job),
    ),
    outcome(job),
    verdicts(job, explanation, failures),
    h(
      "div.pair",
      { key: "facts" },
      card("Status", null, status(job)),
      card("Request", null, request(job)),
    ),
    measures && use(job, measures, measured, task),
    (job.started || task) && timeline(job, attempts, place),
    job.started && drawOutput?.(),
  ];
  return { title: `${job.name} (job ${job.id})`, draw };
}

/** @param {Job} job */
function status(job) {
  const to = (/** @type {"queue" | "user"} */ key) =>
    h("a", { href: address("/jobs", { [key]: job[key] }) }, job[key]);
  const unenforced = new Set(job.attempts.flatMap((attempt) => attempt.unenforced ?? []));
  const tasks = `${words.number(job.tasks)}${job.spec.gang ? ", as a gang" : ""}`;
  return facts([
    ["Tasks", [tasks, tally(job)]],
    ["Held", isLive(job) && (job.held ? "All of it" : job.held_tasks && `Tasks ${job.held_tasks}`)],
    ["Retry of", job.retry_of && jobLink(job.retry_of)],
    ["Queue", to("queue")],
    ["Partition", job.partition !== "default" && job.partition],
    ["User", to("user")],
    ["Submitted", when(job.submitted)],
    [
      "Started",
      job.started && [
        when(job.started),
        job.started - job.submitted >= 1 &&
          `, after waiting ${words.span(job.started - job.submitted)}`,
      ],
    ],
    [
      "Ended",
      job.ended && [
        when(job.ended),
        job.started && `, after ${words.span(job.ended - job.started)}`,
      ],
    ],
    ["Exit status", !isLive(job) && job.exit_status],
    ["Limits not enforced", [...unenforced].join(", ")],
  ]);
}

/** A bar of all its tasks, and what its colours mean. @param {Job} job */
function tally({ tasks, spec, started, counts: { succeeded, failed, running, waiting } }) {
  const cancelled = tasks - succeeded - failed - running - waiting;
  const parts = { succeeded, failed, running, cancelled, waiting };
  const cut = started ? (spec.gang ? "stopped" : "stopped or never started") : "never started";
  const entries = Object.entries(parts)
    .filter(([, count]) => count > 0)
    .map(([state, count]) => [
      state,
      `${words.number(count)} ${state === "cancelled" ? cut : state}`,
    ]);
  return [meter(tasks, parts), legend(Object.fromEntries(entries))];
}

/** Leaves out what is as the default, and the variables, which may be secret. @param {Job} job */
function request({ spec }) {
  const code = (/** @type {string | null | undefined} */ text) => text && h("code", {}, text);
  const asked = (/** @type {Resources | undefined} */ own) => {
    const resources = { cpu: 1, ...own };
    return words
      .offered(resources)
      .map((own) => words.quantity(own, words.amountOf(resources, own)))
      .join(", ");
  };
  const pairs = (/** @type {object | undefined} */ map) =>
    Object.entries(map ?? {})
      .map(([key, values]) => `${key}=${[values].flat().join("|")}`)
      .join(", ");
  const earlier = (/** @type {unknown} */ job) =>
    /^\d+$/.test(String(job)) ? jobLink(Number(job)) : String(job);
  const links = (/** @type {unknown[] | undefined} */ jobs) =>
    jobs?.map((job, index) => [index > 0 && ", ", earlier(job)]);
  /** @type {[string, Content][]} */
  const groups = (spec.groups ?? []).map(
    ({ name, tasks = 1, resources = spec.resources, command = [] }) => [
      `Group ${name}`,
      [`${words.count(tasks, "task")} of ${asked(resources)} `, code(words.command(command))],
    ],
  );
  return facts([
    ["Script", spec.script && words.count(spec.script.trimEnd().split("\n").length, "line")],
    [spec.script ? "Arguments" : "Command", code(words.command(spec.command ?? []))],
    ["Each task", groups.length === 0 && asked(spec.resources)],
    ...groups,
    ["Comment", spec.comment],
    ["Indexes", spec.indexes],
    ["Most at once", spec.max_running],
    ["Time limit", spec.time_limit],
    ["Priority", spec.priority],
    ["Retries", spec.retries],
    ["Preemptible", spec.preemptible === false && "No"],
    ["Restarts", spec.restart === false && "No"],
    ["Stop signal", spec.stop_signal],
    ["Warned before", spec.warn_before],
    ["Warned by", spec.warn_signal],
    [
      "Not before",
      typeof spec.not_before === "number" && new Date(spec.not_before * 1000).toLocaleString(),
    ],
    ["After", links(spec.after)],
    ["After any end of", links(spec.after_any)],
    ["After failure of", links(spec.after_failure)],
    ["Whole nodes", spec.whole_node && "Yes"],
    ["Only on", spec.only_nodes?.join(", ")],
    ["Not on", spec.avoid_nodes?.join(", ")],
    ["Selector", pairs(spec.selector)],
    ["Prefers", pairs(spec.prefer)],
    ["Tolerates", spec.tolerate?.join(", ")],
    ["Most per node", spec.max_per_node],
    ["Same", spec.same],
    ["Tags", pairs(spec.tags)],
    ["Image", code(spec.image)],
    ["Folder", code(spec.workdir)],
    ["Output file", code(spec.output)],
    ["Errors file", code(spec.errors)],
  ]);
}
