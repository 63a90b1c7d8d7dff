// What the page can do to a job, and what came of it.

import { isRefused, post, Refusal, trouble } from "./api.js";
import { h, printable, redraw, reload } from "./dom.js";
import { isLive } from "./model.js";
import { prose } from "./parts.js";
import { address } from "./place.js";
import * as sessions from "./session.js";
import { count } from "./words.js";

/**
 * @typedef {object} Action
 * @property {"hold" | "release" | "retry" | "cancel"} change
 * @property {string} label
 * @property {string} done
 * @property {(job: Job) => boolean} suits
 * @property {(job: Job) => string} [question]
 * @property {(job: Job) => boolean} [hasWorked] Whether the job itself shows that it was done.
 */

const isHeld = (/** @type {Job} */ job) => Boolean(job.held || job.held_tasks);

/** @type {Action[]} */
const ACTIONS = [
  {
    change: "hold",
    label: "Hold",
    done: "held",
    suits: (job) => isLive(job) && job.counts.waiting > 0 && !job.held,
    hasWorked: (job) => Boolean(job.held),
  },
  {
    change: "release",
    label: "Release",
    done: "released",
    suits: (job) => isLive(job) && isHeld(job),
    hasWorked: (job) => !isHeld(job),
  },
  {
    change: "retry",
    label: "Retry",
    done: "retried",
    suits: (job) => tasksToRetry(job) > 0,
    question: (job) =>
      `Run ${count(tasksToRetry(job), "task")} of job ${job.id} (${job.name}) again, as a new job of ${job.user}?`,
  },
  {
    change: "cancel",
    label: "Cancel job",
    done: "cancelled",
    suits: isLive,
    question: ({ id, name }) => `Cancel job ${id} (${name})? Its tasks will be stopped.`,
    hasWorked: ({ state }) => state === "cancelled",
  },
];

/**
 * The last action, while it is under way or if it went wrong.
 * @type {{job: number, action: Action, error?: unknown} | undefined}
 */
let last;
/**
 * The job as it was last drawn, and as it was drawn when an action ended.
 * @type {{shown?: Job, outdated?: Job | undefined}}
 */
let seen = {};
sessions.onChange(() => {
  [last, seen] = [undefined, {}];
});

/** As the server chooses them. @param {Job} job */
function tasksToRetry(job) {
  const { spec, counts, tasks } = job;
  if (spec.tty || spec.stdin || job.state === "succeeded") return 0;
  if (isLive(job)) return spec.gang ? 0 : counts.failed;
  if (counts.running > 0) return 0;
  return spec.gang ? tasks : tasks - counts.succeeded;
}

/** @param {Job} job */
export function buttons(job) {
  seen.shown = job;
  // A click may come before the next drawing, so this is asked again then.
  const isBusy = () => job === seen.outdated || (last?.job === job.id && !last.error);
  const button = (/** @type {Action} */ action) =>
    h(
      action.change === "cancel" ? "button.danger" : "button",
      {
        key: action.change,
        "aria-disabled": isBusy() && "true",
        // The second click of a double one would repeat the action, or hit the button that undoes it.
        onclick: (/** @type {MouseEvent} */ { detail }) =>
          detail > 1 || isBusy() || act(job, action),
      },
      action.label,
    );
  return h("div.actions", {}, ACTIONS.filter((action) => action.suits(job)).map(button));
}

/**
 * @param {Job} job
 * @param {Action} action
 */
async function act(job, action) {
  const { signal } = sessions.current();
  if (action.question && !confirm(printable(action.question(job)))) return;
  const [own, from] = [{ job: job.id, action }, location.hash];
  last = own;
  redraw();
  try {
    /** @type {Schemas["Changed"]} */
    const { jobs, refused } = await post("/jobs/change", { change: action.change, jobs: [job.id] });
    if (refused[0]) throw new Refusal(refused[0].error);
    if (last === own) [last, seen.outdated] = [undefined, seen.shown];
    const made = jobs.find(({ id }) => id !== job.id);
    if (made && location.hash === from) location.hash = address(`/jobs/${made.id}`);
  } catch (error) {
    if (!signal.aborted) last = { ...own, error };
  }
  reload();
}

/** Says that the last action failed or may have, unless the job shows otherwise. @param {Job} job */
export function outcome(job) {
  if (last?.job !== job.id || !last.error) return null;
  const { action, error } = last;
  if (action.hasWorked?.(job)) {
    last = undefined;
    return null;
  }
  const others = h("a", { href: address("/jobs", { search: job.name }) }, "Look for the new job");
  const text = isRefused(error)
    ? prose(`It was not ${action.done}: ${trouble(error)}.`)
    : [
        `It may not have been ${action.done}: ${trouble(error)}. `,
        action.hasWorked ? "If it was, this notice will go." : [others, " before you try again."],
      ];
  const dismiss = () => {
    last = undefined;
    redraw();
  };
  return h(
    "div.card.notice",
    { key: "outcome", role: "alert", "data-state": isRefused(error) ? "failed" : "pending" },
    h("p", {}, text),
    h("button.plain", { onclick: dismiss }, "Dismiss"),
  );
}
