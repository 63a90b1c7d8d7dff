// What tasks are measured to use, beside what they hold.

import { meter } from "./parts.js";

/**
 * In CPUs, GPUs or bytes. `held` is of the measured tasks alone, so it may be less than all hold.
 * @typedef {{busy: number, held: number}} Use
 */

/** @type {("cpu" | "memory" | "gpu")[]} */
export const MEASURED = ["cpu", "memory", "gpu"];

/** Explains the colours of `heldMeter`. */
export const HELD_LEGEND = { running: "Held", unused: "Held but not used" };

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
 * A bar of what is held. Only the part that was seen to be unused is pale.
 * @param {number} whole
 * @param {number} held
 * @param {Use | undefined} use
 */
export function heldMeter(whole, held, use) {
  const unused = Math.min(held, unusedOf(use));
  return meter(whole, { running: held - unused, unused });
}
