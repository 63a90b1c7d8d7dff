// Figures and states as a person reads them.

import { now } from "./api.js";

/** @type {Record<string, number>} */
const SUFFIXES = { k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15 };
const BINARY = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];
/** @type {Record<string, string>} */
const RESOURCES = { cpu: "CPU", gpu: "GPU", memory: "Memory" };
/** @type {Record<string, number>} */
const UNITS = { d: 86_400, h: 3600, m: 60, s: 1, ms: 0.001 };
const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const rounded = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/**
 * An amount in CPUs, GPUs, bytes or pieces. One that is not named is zero.
 * @param {Resources | undefined} resources
 * @param {string} resource
 */
export function amountOf(resources, resource) {
  const written = resources && Object.hasOwn(resources, resource) ? resources[resource] : 0;
  if (typeof written !== "string") return written ?? 0;
  const suffix = written.replace(/^[\d.]+|B$/g, "");
  return Number.parseFloat(written) * (SUFFIXES[suffix] ?? 1024 ** BINARY.indexOf(suffix));
}

/** Those of which there is some, the usual three first. @param {Resources} resources */
export function offered(resources) {
  const names = new Set(["cpu", "memory", "gpu", ...Object.keys(resources)]);
  return [...names].filter((resource) => amountOf(resources, resource) > 0);
}

/** @param {string} resource */
export function resourceName(resource) {
  return Object.hasOwn(RESOURCES, resource) ? String(RESOURCES[resource]) : resource;
}

/**
 * For a choice among them.
 * @param {string[]} resources
 * @returns {[string, string][]}
 */
export function resourceOptions(resources) {
  return resources.map((resource) => [resource, resourceName(resource)]);
}

/** As a whole percentage, where only nothing is `0%`. @param {number} part */
export function share(part) {
  return part > 0 && part < 0.005 ? "<1%" : `${Math.round(100 * part)}%`;
}

/** `a, b, and c` @param {string[]} items */
export function list(items) {
  return new Intl.ListFormat("en").format(items);
}

/** @param {number} figure */
export function number(figure) {
  return (figure < 100 ? exact : figure < 1e6 ? rounded : compact).format(figure);
}

/**
 * @param {string} resource
 * @param {number} figure
 */
export function amount(resource, figure) {
  if (resource !== "memory" || figure === 0) return number(figure);
  const power = Math.max(0, Math.floor(Math.log2(figure) / 10));
  const digits = figure / 1024 ** power;
  return `${Number(digits.toFixed(digits < 100 ? 1 : 0))}\u00a0${BINARY[power]}B`;
}

/**
 * `3 / 8`, or `90 / 128 GiB`
 * @param {string} resource
 * @param {number} part
 * @param {number} whole
 */
export function fraction(resource, part, whole) {
  const [above = "", below = ""] = [part, whole].map((figure) => amount(resource, figure));
  const [digits, unit] = above.split("\u00a0");
  return `${unit && below.endsWith(`\u00a0${unit}`) ? digits : above} / ${below}`;
}

/**
 * `4 CPU`, or `8 GiB`
 * @param {string} resource
 * @param {number} figure
 */
export function quantity(resource, figure) {
  const text = amount(resource, figure);
  return resource === "memory" ? text : `${text}\u00a0${resourceName(resource)}`;
}

/**
 * @param {number} figure
 * @param {string} noun
 */
export function count(figure, noun) {
  return `${number(figure)} ${noun}${figure === 1 ? "" : "s"}`;
}

/** Of a span as the API writes it, such as `1h2m500ms`. @param {string | number} written */
export function secondsOf(written) {
  if (typeof written === "number") return written;
  const parts = [...written.matchAll(/(\d+)([a-z]+)/g)];
  return parts.reduce((sum, [, count, unit = ""]) => sum + Number(count) * (UNITS[unit] ?? 0), 0);
}

/** A span to at most two units. @param {number} seconds */
export function span(seconds) {
  if (seconds < 10) return `${Math.max(0, seconds).toFixed(1)}s`;
  const whole = Math.floor(seconds);
  const figures = [whole / 86_400, (whole / 3600) % 24, (whole / 60) % 60, whole % 60];
  const parts = figures.map((figure, index) => `${Math.floor(figure)}${"dhms"[index]}`);
  const first = figures.findIndex((figure) => figure >= 1);
  return parts
    .slice(first, first + 2)
    .filter((part) => part[0] !== "0")
    .join("\u00a0");
}

/** @param {number} time */
export function ago(time) {
  return now() - time < 10 ? "just now" : `${span(now() - time)} ago`;
}

/**
 * @param {number} time
 * @param {"short" | "medium"} [timeStyle]
 */
export function clock(time, timeStyle = "medium") {
  return new Date(time * 1000).toLocaleTimeString([], { timeStyle, hourCycle: "h23" });
}

/**
 * As `clock`, after the day.
 * @param {number} time
 * @param {"short" | "medium"} [timeStyle]
 */
export function dated(time, timeStyle = "short") {
  const day = new Date(time * 1000).toLocaleDateString([], { month: "short", day: "numeric" });
  return `${day}, ${clock(time, timeStyle)}`;
}

/** @param {number} time */
export function isToday(time) {
  return new Date(time * 1000).toDateString() === new Date(now() * 1000).toDateString();
}

/** `timed_out` as `timed out`. @param {string} code */
export function spaced(code) {
  return code.replaceAll("_", " ");
}

/** @param {string} text */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}

/** A command as one would type it into a shell. @param {string[]} words */
export function command(words) {
  const quoted = (/** @type {string} */ word) =>
    /^[\w./=:,@%+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return words.map(quoted).join(" ");
}

/** The right by which one job takes another's room. */
export const RIGHTS = {
  guarantee: "for its queue’s guarantee",
  fair_share: "for its queue’s fair share",
  priority: "for its higher priority",
  reclaim: "to reclaim room that its partition had lent",
  backfill: "to take back room that was lent on trial",
  window: "to clear its node",
};
