// What a job's tasks use beside what they hold, now and over their run.

import { courseChart } from "./chart.js";
import { h } from "./dom.js";
import { MEASURED, useOf } from "./measured.js";
import { card } from "./parts.js";
import * as words from "./words.js";

/** @typedef {{busy: number, held?: number}} Figures */
/** @typedef {{busy: (number | null)[], held?: (number | null)[]}} Course */

/** GPUs rest for less than this between two steps of ordinary work. */
const IDLE_SECONDS = 60;

/**
 * For how long its GPUs have done nothing, if that is worth saying.
 * @param {Measured | null | undefined} measured
 */
export function idleness(measured) {
  const seconds = words.secondsOf(measured?.gpus_idle_for ?? 0);
  return seconds >= IDLE_SECONDS && words.span(seconds);
}

/**
 * Nothing, if nothing was ever measured.
 * @param {JobMeasures} measures
 * @param {Measured | null | undefined} measured Present while tasks run.
 * @param {string | undefined} task
 */
export function use(measures, measured, task) {
  const { times, gpu_memory: onGpus = [], partial, advice = [] } = measures;
  if (times.length === 0 && !measured && advice.length === 0) return null;
  /** @type {(title: string, resource: string, course?: Course | null, present?: Figures) => Content} */
  const panel = (title, resource, course, present) => {
    const figures = present ?? (course && means(course));
    if (!figures) return null;
    // A task that asks for no memory holds none, and a line at zero would only puzzle.
    const drawn = course?.held?.some(Boolean) ? course : course && { busy: course.busy };
    const held = figures.held ? ` of ${words.amount(resource, figures.held)}` : "";
    const moment = present ? "now" : "on average";
    return h(
      "div.panel",
      { key: title },
      h("h3", {}, title),
      h("p", {}, h("strong", {}, words.amount(resource, figures.busy)), `${held} used ${moment}`),
      drawn && times.length > 0 && courseChart(times, drawn, resource, Boolean(measured)),
    );
  };
  const busy = measured?.gpu_memory;
  const idle = idleness(measured);
  return card(
    task ? `Use of task ${task}` : "Use",
    partial && h("span.faint", {}, "The charts leave out a part of its run"),
    idle && remark("failed", `Its GPUs have been idle for ${idle}`),
    advice.map(({ message }) => remark("pending", `Advice: ${message}`)),
    h(
      "div.panels",
      {},
      MEASURED.map((own) =>
        panel(words.resourceName(own), own, measures[own], useOf(measured, own)),
      ),
      panel(
        "GPU memory",
        "memory",
        { busy: onGpus },
        typeof busy === "number" ? { busy } : undefined,
      ),
    ),
  );
}

/** @type {(tone: string, text: string) => Tag} */
const remark = (tone, text) => h("p.remark", { "data-state": tone }, text);

/** Over the times at which it was measured, if there are any. @param {Course} course */
function means({ busy, held = [] }) {
  const known = [...busy.keys()].filter((index) => busy[index] !== null);
  const mean = (/** @type {Course["busy"]} */ figures) =>
    known.reduce((sum, index) => sum + (figures[index] ?? 0), 0) / known.length;
  return known.length > 0 ? { busy: mean(busy), held: mean(held) } : undefined;
}
