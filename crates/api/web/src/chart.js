// Stacked areas over time. The legend gives the figures of the moment that is pointed at.

import { h, redraw } from "./dom.js";
import { percent } from "./parts.js";
import { address } from "./place.js";
import * as sessions from "./session.js";
import { amount, clock } from "./words.js";

/** @typedef {{name?: string | null | undefined, values: number[]}} Line */

/** A cluster that has just started is shown at the right edge, and not stretched. */
const SHORTEST_SPAN = 60;

/** The moment that all charts point at, if it is not now. @type {number | undefined} */
let pointed;
sessions.onChange(() => point(undefined));

/** @param {number | undefined} time */
function point(time) {
  pointed = time;
  redraw();
}

/**
 * @param {number[]} times
 * @param {Line[]} lines
 * @param {string} resource What the figures count.
 * @param {number} ceiling The capacity, or zero.
 * @param {string} blank What to say if all figures are zero.
 */
export function chart(times, lines, resource, ceiling, blank) {
  const end = times.at(-1) ?? 0;
  const start = Math.min(times[0] ?? 0, end - SHORTEST_SPAN);
  const x = (/** @type {number} */ time) => (time - start) / (end - start);
  let sums = times.map(() => 0);
  const tops = lines.map(({ values }) => {
    sums = sums.map((sum, index) => sum + (values[index] ?? 0));
    return sums;
  });
  const peak = Math.max(...sums);
  const top = peak <= ceiling * 1.001 && ceiling > 0 ? ceiling : roundUp(peak, resource);
  const edge = (/** @type {number[] | undefined} */ figures) =>
    times.map(
      (time, index) =>
        `${(1000 * x(time)).toFixed(1)},${(100 - (100 * (figures?.[index] ?? 0)) / top).toFixed(1)}`,
    );
  const colour = (/** @type {number} */ index) => (lines[index]?.name ? index : "other");
  const areas = tops.map((figures, index) => {
    const points = [...edge(figures), ...edge(tops[index - 1]).reverse()].join(" ");
    return h("polygon", { points, "data-colour": colour(index) });
  });

  const index = times.findLastIndex((time, index) => index === 0 || time <= (pointed ?? end));
  const moment = times[index] ?? end;
  const plot = {
    tabindex: 0,
    role: "img",
    "aria-label": `A chart that peaks at ${amount(resource, peak)}. Arrow keys move through time.`,
    onpointermove: (/** @type {PointerEvent & {currentTarget: Element}} */ event) => {
      const { left, width } = event.currentTarget.getBoundingClientRect();
      point(start + ((event.clientX - left) / width) * (end - start));
    },
    onpointerleave: () => point(undefined),
    onblur: () => point(undefined),
    onkeydown: (/** @type {KeyboardEvent} */ { key }) => {
      if (key === "ArrowLeft") point(times[index - 1] ?? moment);
      if (key === "ArrowRight") point(times[index + 1]);
    },
  };
  const style = end - start > 600 ? "short" : "medium";
  const entry = (/** @type {Line} */ { name, values }, /** @type {number} */ line) =>
    h(
      "li",
      {},
      h("i.swatch", { "data-colour": colour(line) }),
      name ? h("a", { href: address("/jobs", { queue: name }) }, name) : "Others",
      h("b", {}, amount(resource, values[index] ?? 0)),
    );
  return h(
    "figure.chart",
    {},
    h(
      "div.scale",
      {},
      [top, top / 2, 0].map((figure) => h("span", {}, amount(resource, figure))),
    ),
    h(
      "div.plot",
      plot,
      h("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none" }, areas),
      peak === 0 && h("p", {}, blank),
      pointed &&
        h("span.cursor", { style: { left: percent(x(moment)) } }, h("b", {}, clock(moment))),
    ),
    h(
      "div.times",
      {},
      [clock(start, style), clock((start + end) / 2, style), "now"].map((text) =>
        h("span", {}, text),
      ),
    ),
    h("ul.legend", {}, lines.map(entry)),
  );
}

/**
 * A round figure that is no smaller, and whose half is whole.
 * @param {number} figure
 * @param {string} resource
 */
function roundUp(figure, resource) {
  if (resource === "memory") return 2 ** Math.ceil(Math.log2(Math.max(figure, 2 ** 30)));
  const power = 10 ** Math.floor(Math.log10(Math.max(figure, 1)));
  const round = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].map((step) => Math.round(step * power));
  return round.find((own) => own >= figure && own % 2 === 0) ?? 10 * power;
}
