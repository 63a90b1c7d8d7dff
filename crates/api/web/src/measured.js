// What tasks are measured to use, beside what they hold.

import { meter } from "./parts.js";
import * as words from "./words.js";

/**
 * In CPUs, GPUs or bytes. `held` is of the measured tasks alone, so it may be less than all hold.
 * @typedef {{busy: number, held: number}} Use
 */

/** @type {("cpu" | "memory" | "gpu")[]} */
export const MEASURED = ["cpu", "memory", "gpu"];

/** Explains the colours of `heldMeter`. */
export const HELD_LEGEND = {
  running: "Used",
  unused: "Held but not used",
  unmeasured: "Held, not measured",
};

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
 * Absent if that resource was not measured.
 * @param {Measured | null | undefined} measured
 * @param {string} resource
 * @returns {Use | undefined}
 */
export function useOf(measured, resource) {
  const known = MEASURED.find((own) => own === resource);
  const gauge = known && measured?.[known];
  const unit = resource === "memory" ? 1 : 1000;
  return gauge ? { busy: gauge.busy / unit, held: gauge.held / unit } : undefined;
}

/**
 * Absent if none of them was measured.
 * @param {(Use | undefined)[]} uses
 */
export function sumOf(uses) {
  return uses.reduce(
    (sum, use) =>
      sum && use ? { busy: sum.busy + use.busy, held: sum.held + use.held } : (sum ?? use),
    undefined,
  );
}

/** @param {Use | undefined} use */
export function unusedOf(use) {
  return use ? Math.max(0, use.held - use.busy) : 0;
}

/**
 * Overlooks the few tasks of a large cluster that are too young to have been measured.
 * @param {number} held
 * @param {Use | undefined} use
 */
function isPartial(held, use) {
  return (use?.held ?? 0) < 0.99 * held;
}

/**
 * `of 2 measured`, if the use is of less than all that is held.
 * @param {string} resource
 * @param {number} held
 * @param {Use | undefined} use
 */
export function measuredPart(resource, held, use) {
  return use && isPartial(held, use) && `of ${words.amount(resource, use.held)} measured`;
}

/** `2 of 13 tasks measured`, if some that run are not. @param {JobSummary} job */
export function measuredTasks({ measured, counts: { running } }) {
  if (!measured || measured.tasks >= running) return undefined;
  return `${words.number(measured.tasks)} of ${words.count(running, "task")} measured`;
}

/**
 * A bar of what is held, in the parts of `HELD_LEGEND`.
 * @param {number} whole
 * @param {number} held
 * @param {Use | undefined} use
 */
export function heldMeter(whole, held, use) {
  const measured = Math.min(held, use?.held ?? 0);
  const unused = Math.min(measured, unusedOf(use));
  const unmeasured = isPartial(held, use) ? held - measured : 0;
  return meter(whole, { running: held - unmeasured - unused, unused, unmeasured });
}
