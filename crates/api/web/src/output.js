// The end of a job's output, as it comes.

import { pause, Refusal, stream } from "./api.js";
import { h, redraw } from "./dom.js";
import { card, prose } from "./parts.js";
import { here } from "./place.js";
import * as sessions from "./session.js";
import { halves, MOST_LINES, Transcript } from "./transcript.js";
import { count, number, sentence } from "./words.js";

/** How many bytes are read of each attempt: where one task is shown, and where several are. */
const TAIL = { one: 192 * 1024, several: 48 * 1024 };
const RETRY = 2000;

/** @type {Output | undefined} */
let current;
sessions.onChange(() => {
  current?.stop();
  current = undefined;
});
// A stream is costly to begin, so it lasts for as long as its job and task are in sight.
for (const event of ["reload", "hashchange", "visibilitychange"]) {
  addEventListener(event, () => {
    const { path, query } = here();
    const isShown = path === current?.path && query.task === current.task && !document.hidden;
    if (!isShown) current?.stop();
  });
}
addEventListener("pagehide", () => current?.stop());

/**
 * Follows the output of the job that is shown, and gives the means to draw it.
 * @param {Job} job
 * @param {string | undefined} task
 */
export function output(job, task) {
  if (current?.job !== job.id || current.task !== task) {
    current?.stop();
    current = new Output(job.id, task);
  }
  const own = current;
  own.hasSeveralTasks = job.tasks > 1 && !task;
  if (job.started && !own.following) own.follow();
  return () => own.draw();
}

class Output {
  transcript = new Transcript();
  path = here().path;
  /** @type {AbortController | undefined} */
  following;
  hasSeveralTasks = false;
  lacksAttempts = false;
  isOver = false;
  refusal = "";

  /**
   * @param {number} job
   * @param {string | undefined} task
   */
  constructor(job, task) {
    this.job = job;
    this.task = task;
  }

  stop() {
    this.following?.abort();
    this.following = undefined;
  }

  async follow() {
    this.following = new AbortController();
    const { signal } = this.following;
    while (!this.isOver && !signal.aborted) {
      try {
        const tail = this.hasSeveralTasks ? TAIL.several : TAIL.one;
        const query = { task: this.task, follow: true, tail };
        for await (const line of stream(`/jobs/${this.job}/logs`, query, signal)) this.take(line);
      } catch (error) {
        if (error instanceof Refusal && ["forbidden", "invalid"].includes(error.code)) {
          [this.refusal, this.isOver] = [error.message, true];
          redraw();
        }
      }
      await pause(RETRY, signal);
    }
  }

  /** @param {LogLine} line */
  take(line) {
    if (line.type === "output") this.transcript.add(line);
    if (line.type === "missing") this.transcript.miss(line);
    if (line.type === "cut") this.lacksAttempts = true;
    if (line.type === "end") this.isOver = true;
    redraw();
  }

  draw() {
    const title = this.task ? `Output of task ${this.task}` : "Output";
    if (this.refusal) return card(title, null, h("p.faint", {}, prose(sentence(this.refusal))));
    const rows = this.rows();
    const silence = this.isOver ? "It printed nothing." : "Nothing yet.";
    const nothing = h("div.gap", {}, this.lacksAttempts ? "Nothing in those shown." : silence);
    const limits = [
      this.transcript.isCut && `The last ${number(MOST_LINES)} lines. `,
      this.lacksAttempts &&
        "Not all attempts are shown: the latest failures come first, then the lowest tasks that run. ",
    ];
    const command = `allot logs ${this.job}${this.task ? ` --task ${this.task}` : ""}`;
    return card(
      title,
      !this.isOver && h("span.faint", {}, "Live"),
      h(
        "div.output",
        { tabindex: 0, role: "log", "aria-label": "Output" },
        h("div", {}, rows.length > 0 ? rows : nothing),
      ),
      limits.some(Boolean) && h("small", {}, limits, h("code", {}, command), " prints all."),
    );
  }

  /** Each line, and a heading before the first that a task printed in a later try. */
  rows() {
    /** @type {Map<number, number>} */
    const tries = new Map();
    return this.transcript.lines().map((line) => {
      const { id, task, attempt, kind, omitted } = line;
      const label = { "data-task": this.hasSeveralTasks && task };
      const isNewTry = kind !== "gap" && attempt !== (tries.get(task) ?? 1);
      if (isNewTry) tries.set(task, attempt);
      const [start, end] = halves(line);
      const cut = omitted > 0 && h("span.gap", {}, ` … ${count(omitted, "character")} … `);
      return [
        isNewTry && h("div.try", { key: `try ${id}`, ...label }, `Try ${attempt}`),
        h("div", { key: id, class: kind, ...label }, start, cut, end),
      ];
    });
  }
}
