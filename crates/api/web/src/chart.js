// Charts over time. A legend gives the figures of the moment that is pointed at.

import { h } from "./dom.js";
import { plot } from "./plot.js";
import { knownRuns, unbrokenRuns } from "./runs.js";
import * as sessions from "./session.js";
import { amount } from "./words.js";

/** @typedef {{name?: string | null | undefined, href: string, values: number[]}} Line */

/** How many colours `frame.css` has for lines. */
const COLOURS = 7;

/** The colour that each name had last. @type {Map<string, number>} */
const colours = new Map();
sessions.onChange(() => colours.clear());

/**
 * Areas on top of each other, up to now.
 * @param {number[]} times
 * @param {Line[]} lines One without a name stands for all others.
 * @param {string} resource What the figures count.
 * @param {number} ceiling The capacity, or zero.
 * @param {string} blank What to say if all figures are zero.
 */
export function chart(times, lines, resource, ceiling, blank) {
  let sums = times.map(() => 0);
  const tops = lines.map(({ values }) => {
    sums = sums.map((sum, index) => sum + (values[index] ?? 0));
    return sums;
  });
  const peak = Math.max(...sums);
  assignColours(lines.flatMap(({ name }) => name ?? []));
  const tone = (/** @type {Line} */ { name }) => ({
    "data-colour": name ? colours.get(name) : "other",
  });
  const runs = unbrokenRuns(times);
  return plot({
    times,
    resource,
    peak,
    ceiling,
    isLive: true,
    note: peak === 0 && blank,
    shapes: (edge) =>
      lines.map((line, index) =>
        runs.map((run) =>
          area(edge(run, tops[index] ?? []), edge(run, tops[index - 1] ?? []), tone(line)),
        ),
      ),
    legend: (index) =>
      lines.map((line) =>
        entry(
          tone(line),
          line.name ? h("a", { href: line.href }, line.name) : "Others",
          amount(resource, line.values[index] ?? 0),
        ),
      ),
  });
}

/**
 * A small chart of what was used, under a line for what was held. Nothing is drawn for a null.
 * @param {number[]} times
 * @param {{busy: (number | null)[], held?: (number | null)[], ceiling?: number}} course
 * @param {string} resource `memory` if the figures are bytes.
 * @param {boolean} isLive The work still runs.
 */
export function courseChart(times, { busy, held = [], ceiling = 0 }, resource, isLive) {
  const most = (/** @type {(number | null)[]} */ figures) =>
    Math.max(0, ...figures.map((figure) => figure ?? 0));
  const [used, kept] = [{ "data-state": "running" }, { "data-state": "limit" }];
  const text = (/** @type {number | null | undefined} */ figure) =>
    typeof figure === "number" ? amount(resource, figure) : "–";
  const runs = knownRuns(busy);
  return plot({
    times,
    resource,
    peak: Math.max(most(busy), most(held)),
    ceiling: Math.max(ceiling, most(held)),
    isLive,
    isSmall: true,
    note: runs.length === 0 && "Not measured",
    shapes: (edge) => [
      runs.map((run) => area(edge(run, busy), edge(run, []), used)),
      knownRuns(held).map((run) => h("polyline", { points: edge(run, held).join(" "), ...kept })),
    ],
    // A step's mean would seem to contradict the figure above the chart, so it has to be asked for.
    legend: (index, isPointed) => [
      entry(used, "Used", isPointed ? text(busy[index]) : ""),
      held.length > 0 && entry(kept, "Held", isPointed ? text(held[index]) : ""),
    ],
  });
}

/** @type {(upper: string[], lower: string[], tone: Record<string, unknown>) => Tag} */
const area = (upper, lower, tone) =>
  h("polygon", { points: [...upper, ...lower.reverse()].join(" "), ...tone });

/** @type {(tone: Record<string, unknown>, name: Content, figure: string) => Tag} */
const entry = (tone, name, figure) => h("li", {}, h("i.swatch", tone), name, h("b", {}, figure));

/**
 * A name keeps its colour while others come and go, unless two with the same one meet.
 * @param {string[]} names
 */
function assignColours(names) {
  const taken = new Set();
  const lacking = [];
  for (const name of names) {
    if (colours.has(name) && !taken.has(colours.get(name))) taken.add(colours.get(name));
    else lacking.push(name);
  }
  for (const name of lacking) {
    const free = [...Array(COLOURS).keys()].filter((colour) => !taken.has(colour));
    const everUsed = new Set(colours.values());
    const colour = free.find((own) => !everUsed.has(own)) ?? free[0] ?? 0;
    colours.set(name, colour);
    taken.add(colour);
  }
}
