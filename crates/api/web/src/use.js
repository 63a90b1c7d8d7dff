// What a job's tasks use beside what they hold, now and over their run.

import { courseChart } from "./chart.js";
import { h } from "./dom.js";
import { idleness, MEASURED, measuredTasks, useOf } from "./measured.js";
import { card, prose } from "./parts.js";
import * as words from "./words.js";

/** @typedef {{busy: number, held?: number, share?: number}} Figures */
/** @typedef {{busy: (number | null)[], held?: (number | null)[], ceiling?: number}} Course */

/**
 * Nothing, if nothing was ever measured.
 * @param {Job} job
 * @param {JobMeasures} measures
 * @param {Measured | null | undefined} measured Present while tasks run.
 * @param {string | undefined} task
 */
export function use(job, measures, measured, task) {
  const { gpu_memory: onGpus = [], partial, advice = [] } = measures;
  // The first step may begin before the job did.
  const times = measures.times.map((time) => Math.max(time, job.submitted));
  if (times.length === 0 && !measured && advice.length === 0) return null;
  /** @type {(title: string, resource: string, course?: Course | null, present?: Figures) => Content} */
  const panel = (title, resource, course, present) => {
    const figures = present ?? (course && summary(course));
    if (!figures) return null;
    // A task that asks for no memory holds none, and a line at zero would only puzzle.
    const drawn = course?.held?.some(Boolean) ? course : course && { ...course, held: [] };
    const held = figures.held ? ` of ${words.amount(resource, figures.held)}` : "";
    const share =
      figures.share === undefined ? "" : `, ${words.share(figures.share)} of what was held`;
    const moment = present ? "now" : `on average${share}`;
    return h(
      "div.panel",
      { key: title },
      h("h3", {}, title),
      h("p", {}, h("strong", {}, words.amount(resource, figures.busy)), `${held} used ${moment}`),
      drawn && times.length > 0 && courseChart(times, drawn, resource, Boolean(measured)),
    );
  };
  const [busy, size] = [measured?.gpu_memory, measured?.gpu_memory_held ?? 0];
  const part = !task && measuredTasks(job);
  const idle = idleness(measured);
  return card(
    task ? `Use of task ${task}` : "Use",
    [part, partial && "The charts leave out a part of its run"].map(
      (text) => text && h("span.faint", {}, text),
    ),
    idle && remark("failed", `Its GPUs have been idle for ${idle}`),
    advice.map(({ message }) => remark("pending", `Advice: ${message}`)),
    h(
      "div.panels",
      {},
      MEASURED.map((own) =>
        panel(
          words.resourceName(own),
          own,
          inWholeTasks(measures[own], job, own),
          useOf(measured, own),
        ),
      ),
      panel(
        "GPU memory",
        "memory",
        { busy: onGpus, ceiling: size },
        typeof busy === "number" ? { busy, held: size } : undefined,
      ),
    ),
  );
}

/** @type {(tone: string, text: string) => Tag} */
const remark = (tone, text) => h("p.remark", { "data-state": tone }, prose(text));

/**
 * A step in which a task began or ended has the mean of what was held, which nobody asked for.
 * This rounds that up, where all tasks hold the same.
 * @param {Schemas["Course"] | null | undefined} course
 * @param {Job} job
 * @param {string} resource
 */
function inWholeTasks(course, { spec }, resource) {
  const each = words.amountOf({ cpu: 1, ...spec.resources }, resource);
  if (!course || !each || spec.groups?.length || spec.whole_node) return course;
  // The figures have about seven digits.
  const rounded = (/** @type {number} */ held) => each * Math.ceil((held / each) * (1 - 1e-6));
  return { ...course, held: course.held.map((held) => held && rounded(held)) };
}

/**
 * The mean use, beside what was held, or as a share of that if it varied.
 * @param {Course} course
 * @returns {Figures | undefined}
 */
function summary({ busy, held = [] }) {
  const known = [...busy.keys()].filter((index) => busy[index] !== null);
  const mean = (/** @type {Course["busy"]} */ figures) =>
    known.reduce((sum, index) => sum + (figures[index] ?? 0), 0) / known.length;
  const most = Math.max(0, ...held.map((figure) => figure ?? 0));
  if (known.length === 0) return undefined;
  const isSteady = mean(held) >= 0.9 * most;
  return { busy: mean(busy), ...(isSteady ? { held: most } : { share: mean(busy) / mean(held) }) };
}
