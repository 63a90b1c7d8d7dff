// The frame of a chart over time: its scales, and a cursor that a pointer, a finger or keys move.

import { h, redraw } from "./dom.js";
import { percent } from "./parts.js";
import * as sessions from "./session.js";
import { amount, clock, dated, isToday } from "./words.js";

/**
 * @typedef {object} Plot
 * @property {number[]} times
 * @property {string} resource What the figures count.
 * @property {number} peak The highest figure.
 * @property {number} ceiling The top of the scale, if no figure is above it. It may be zero.
 * @property {boolean} isLive The last of the times is now.
 * @property {(edge: Edge) => Content} shapes
 * @property {(index: number, isPointed: boolean) => Content} legend Its entries, for one moment.
 * @property {string | false} [note] Is written across the plot.
 * @property {boolean} [isSmall]
 */
/** @typedef {(run: number[], figures: (number | null)[]) => string[]} Edge Points, by index. */

/** A cluster that has just started is shown at the right edge, and not stretched. */
const SHORTEST_SPAN = 60;
/** How many presses of an arrow cross a chart, at the most. */
const STEPS = 40;
/** Of a sample that has no neighbour, in thousandths of the plot. */
const LONE_WIDTH = 4;

/**
 * The moment that all charts point at, if any. `Infinity` stays with the latest.
 * @type {number | undefined}
 */
let pointed;
sessions.onChange(() => point(undefined));
addEventListener("hashchange", () => point(undefined));

/** @param {number | undefined} time */
function point(time) {
  pointed = time;
  redraw();
}

/** @param {Plot} plot */
export function plot({ times, resource, peak, ceiling, isLive, shapes, legend, note, isSmall }) {
  const end = times.at(-1) ?? 0;
  const start = Math.min(times[0] ?? 0, end - (isSmall ? 0 : SHORTEST_SPAN));
  const x = (/** @type {number} */ index) =>
    end > start ? ((times[index] ?? end) - start) / (end - start) : 0.5;
  const top = peak <= ceiling * 1.001 && ceiling > 0 ? ceiling : roundUp(peak, resource);
  /** @type {Edge} */
  const edge = (run, figures) =>
    run.flatMap((index) => {
      const y = (100 - (100 * (figures[index] ?? 0)) / top).toFixed(1);
      const shifts = run.length > 1 ? [0] : [-LONE_WIDTH / 2, LONE_WIDTH / 2];
      return shifts.map((shift) => `${(1000 * x(index) + shift).toFixed(1)},${y}`);
    });

  const index = nearest(times, Math.min(pointed ?? end, end));
  const style = end - start > 600 ? "short" : "medium";
  const label = isToday(start) ? clock : dated;
  const moment = label(times[index] ?? end, end - start > 2 * 3600 ? "short" : "medium");
  const slider = {
    tabindex: 0,
    role: "slider",
    "aria-label": `A chart that peaks at ${amount(resource, peak)}`,
    "aria-valuemax": times.length - 1,
    "aria-valuenow": index,
    "aria-valuetext": moment,
  };
  const labels = (/** @type {string[]} */ texts) => texts.map((text) => h("span", {}, text));
  const levels = isSmall ? [top, 0] : [top, top / 2, 0];
  const marks = isSmall ? [start] : [start, (start + end) / 2];
  return h(
    "figure.chart",
    { class: isSmall && "small" },
    h("div.scale", {}, labels(levels.map((figure) => amount(resource, figure)))),
    h(
      "div.plot",
      { ...slider, ...controls(times, start, end) },
      h("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none" }, shapes(edge)),
      note && h("p", {}, note),
      pointed !== undefined &&
        h("span.cursor", { style: { "--at": percent(x(index)) } }, h("b", {}, moment)),
    ),
    h(
      "div.times",
      {},
      labels([...marks.map((time) => label(time, style)), isLive ? "now" : label(end, style)]),
    ),
    h("ul.legend", {}, legend(index, pointed !== undefined)),
  );
}

/**
 * @param {number[]} times
 * @param {number} start
 * @param {number} end
 */
function controls(times, start, end) {
  const follow = (/** @type {PointerEvent & {currentTarget: Element}} */ event) => {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    point(start + ((event.clientX - left) / width) * (end - start));
  };
  const onkeydown = (/** @type {KeyboardEvent} */ event) => {
    // Keys may come faster than drawings, so this starts from `pointed` and not from the cursor.
    const from = nearest(times, Math.min(pointed ?? end, end));
    const step = event.shiftKey ? 1 : Math.ceil(times.length / STEPS);
    const last = times.length - 1;
    const to = { ArrowLeft: from - step, ArrowRight: from + step, Home: 0, End: last }[event.key];
    if (event.key === "Escape") point(undefined);
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    point(to >= last ? Infinity : times[Math.max(0, to)]);
  };
  return {
    onpointerdown: follow,
    onpointermove: follow,
    // A finger hides what it points at, so its cursor stays when it is lifted.
    onpointerleave: (/** @type {PointerEvent} */ { pointerType }) => {
      if (pointerType !== "touch") point(undefined);
    },
    onblur: (/** @type {FocusEvent} */ { relatedTarget: next }) => {
      if (!(next instanceof Element && next.matches(".plot"))) point(undefined);
    },
    onkeydown,
  };
}

/**
 * The index of the time that is closest.
 * @param {number[]} times
 * @param {number} time
 */
function nearest(times, time) {
  const distances = times.map((own) => Math.abs(own - time));
  return Math.max(0, distances.indexOf(Math.min(...distances)));
}

/**
 * A round figure that is no smaller, and whose half is whole.
 * @param {number} figure
 * @param {string} resource
 */
function roundUp(figure, resource) {
  if (resource === "memory") return 2 ** Math.ceil(Math.log2(Math.max(figure, 2 ** 20)));
  const power = 10 ** Math.floor(Math.log10(Math.max(figure, 1)));
  const round = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].map((step) => Math.round(step * power));
  return round.find((own) => own >= figure && own % 2 === 0) ?? 10 * power;
}
