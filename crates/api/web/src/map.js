// A square for each node, on a canvas, since tens of thousands of elements would be slow.

import { h, redraw } from "./dom.js";
import { adjust, nodeAddress } from "./place.js";
import * as sessions from "./session.js";

/** @typedef {{load: number, mark?: string}} Look `load` is NaN where there is nothing to use. */

/** In CSS pixels: what all the squares should cover, and the least and most of one's side. */
const AREA = 400_000;
const SMALLEST = 4;
const LARGEST = 28;

/** The name of the node under the pointer. @type {string | undefined} */
let hovered;
sessions.onChange(() => {
  hovered = undefined;
});

/**
 * The node that is pointed at, or else chosen.
 * @param {Machine[]} nodes
 * @param {string | undefined} chosen
 */
export function focusOf(nodes, chosen) {
  return nodes.find(({ name }) => name === (hovered ?? chosen));
}

/**
 * @param {Machine[]} nodes
 * @param {number} total How many nodes all maps have, so that their squares are alike.
 * @param {(node: Machine) => Look} look
 * @param {Machine | undefined} focus
 */
export function map(nodes, total, look, focus) {
  const side = Math.min(LARGEST, Math.max(SMALLEST, Math.floor(Math.sqrt(AREA / total))));
  const columnsOf = (/** @type {Element} */ canvas) =>
    Math.max(1, Math.floor(canvas.clientWidth / side));
  const at = (
    /** @type {MouseEvent & {currentTarget: Element}} */ { offsetX, offsetY, currentTarget },
  ) => {
    const [column, columns] = [Math.floor(offsetX / side), columnsOf(currentTarget)];
    return column < columns
      ? nodes[Math.floor(offsetY / side) * columns + column]?.name
      : undefined;
  };
  const hover = (/** @type {string | undefined} */ name) => {
    if (name !== hovered) redraw();
    hovered = name;
  };
  const current = focus ? nodes.indexOf(focus) : -1;
  return h("canvas.map", {
    tabindex: 0,
    role: "application",
    "aria-label": "A map of the nodes. Arrow keys choose one, and Enter opens it.",
    drawn: (/** @type {HTMLCanvasElement} */ canvas) =>
      paint(canvas, nodes.map(look), side, columnsOf(canvas), current),
    onpointermove: (/** @type {Parameters<typeof at>[0]} */ event) => hover(at(event)),
    onpointerleave: () => hover(undefined),
    onclick: (/** @type {Parameters<typeof at>[0]} */ event) => adjust({ node: at(event) }),
    onkeydown: (/** @type {KeyboardEvent & {currentTarget: Element}} */ event) => {
      if (event.key === "Enter" && focus) location.hash = nodeAddress(focus.name);
      const columns = columnsOf(event.currentTarget);
      const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[
        event.key
      ];
      if (!step) return;
      event.preventDefault();
      hovered = undefined;
      adjust({ node: (nodes[current < 0 ? 0 : current + step] ?? focus)?.name });
    },
  });
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {Look[]} looks
 * @param {number} side
 * @param {number} columns
 * @param {number} current The index of the square to frame, or -1.
 */
function paint(canvas, looks, side, columns, current) {
  const height = Math.ceil(looks.length / columns) * side;
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const pen = canvas.getContext("2d");
  if (!pen) return;
  pen.scale(devicePixelRatio, devicePixelRatio);
  const style = getComputedStyle(canvas);
  /** @type {Record<string, string>} */
  const colours = {};
  const colour = (/** @type {string} */ name) =>
    (colours[name] ??= style.getPropertyValue(`--${name}`));
  const inner = side - (side > 12 ? 2 : 1);
  const corner = (/** @type {number} */ index) =>
    /** @type {const} */ ([(index % columns) * side, Math.floor(index / columns) * side]);
  /** @type {(index: number, name: string, opacity: number) => void} */
  const fill = (index, name, opacity) => {
    [pen.fillStyle, pen.globalAlpha] = [colour(name), opacity];
    pen.fillRect(...corner(index), inner, inner);
  };
  for (const [index, { load, mark }] of looks.entries()) {
    fill(index, mark ?? "track", !mark && Number.isNaN(load) ? 0.35 : 1);
    if (!mark && load > 0) fill(index, "running", 0.15 + 0.85 * Math.min(1, load));
  }
  if (current >= 0) {
    [pen.strokeStyle, pen.globalAlpha, pen.lineWidth] = [colour("text"), 1, 2];
    pen.strokeRect(...corner(current), inner, inner);
  }
}
