// What several views are made of.

import { h } from "./dom.js";
import { address, varied } from "./place.js";
import { ago, spaced } from "./words.js";

/** @param {number} part From 0 to 1. */
export function percent(part) {
  return `${Math.min(100, Math.max(0, 100 * part || 0))}%`;
}

/**
 * @param {Content} title
 * @param {...Content} controls
 */
export function heading(title, ...controls) {
  const tools = h("div.controls", {}, controls);
  return h("div.heading", { key: "heading" }, h("h1", { tabindex: -1 }, title), tools);
}

/**
 * @param {string} title
 * @param {Content} aside What stands beside the title.
 * @param {...Content} content
 */
export function card(title, aside, ...content) {
  const top = h("header", {}, h("h2", {}, title), aside);
  return h("section.card", { key: title }, top, content);
}

/**
 * What a view says in place of an empty list.
 * @param {Content} title
 * @param {Content} advice
 * @param {string} [command]
 */
export function empty(title, advice, command) {
  const typed = command && h("code.typed", {}, command);
  return h("div.card.empty", {}, h("h2", {}, title), h("p", {}, advice), typed);
}

export function noNodes() {
  const advice = "Make a token with “allot token create --agent”, and on each machine run";
  return empty("No node has joined", advice, `ALLOT_TOKEN=… allot agent --server ${location.host}`);
}

/** Stands for a figure that there is not. */
export function nothing() {
  return h("span.faint", {}, "–");
}

/**
 * Says what a view is narrowed to, where no control of its does.
 * @param {string} text
 * @param {Query} widened The changes that undo it.
 */
export function scope(text, widened) {
  const href = varied({ ...widened, page: null });
  return h("p.scope", {}, `${text}. `, h("a", { href }, "Show all"));
}

/** @param {string} state */
export function badge(state) {
  return h("span.badge", { "data-state": state }, spaced(state));
}

/**
 * A bar of parts that lie side by side.
 * @param {number} whole
 * @param {Record<string, number>} parts By the state whose colour they take.
 */
export function meter(whole, parts) {
  const part = (/** @type {[string, number]} */ [state, figure]) =>
    figure > 0 && h("i", { "data-state": state, style: { width: percent(figure / whole) } });
  return h("span.meter", { "aria-hidden": "true" }, Object.entries(parts).map(part));
}

/** @param {Record<string, string>} entries Texts by the state whose colour they explain. */
export function legend(entries) {
  const entry = (/** @type {[string, string]} */ [state, text]) =>
    h("li", {}, h("i.swatch", { "data-state": state }), text);
  return h("ul.legend", {}, Object.entries(entries).map(entry));
}

/** A message of the server's, which puts names and commands in backticks. @param {string} text */
export function prose(text) {
  return text
    .split(/`([^`]+)`/)
    .map((piece, index) => (index % 2 === 1 ? h("code.quoted", {}, piece) : piece));
}

/**
 * A text whose direction cannot leak into its neighbours'.
 * @param {string} text
 */
export function name(text) {
  return h("bdi", {}, text);
}

/**
 * @param {number} id
 * @param {...Content} text
 */
export function jobLink(id, ...text) {
  return h("a", { href: address(`/jobs/${id}`) }, text.length > 0 ? text : `job ${id}`);
}

/** @param {number} time */
export function when(time) {
  const date = new Date(time * 1000);
  return h("time", { datetime: date.toISOString(), title: date.toLocaleString() }, ago(time));
}

/**
 * Buttons of which one is pressed. A choice of one is no choice, and is left out.
 * @param {string} label
 * @param {[string, string][]} options Values and their texts.
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function choice(label, options, chosen, choose) {
  const button = (/** @type {[string, string]} */ [value, text]) => {
    const pressed = String(value === chosen);
    return h("button", { "aria-pressed": pressed, onclick: () => choose(value) }, text);
  };
  const group = { key: label, role: "group", "aria-label": label };
  return options.length > 1 && h("div.choice", group, options.map(button));
}

/**
 * As `choice`, where there may be many.
 * @param {string} label
 * @param {[string, string][]} options
 * @param {string} chosen
 * @param {(value: string) => void} choose
 */
export function menu(label, options, chosen, choose) {
  const entries = options.map(([value, text]) => h("option", { value }, text));
  const attributes = { key: label, "aria-label": label, value: chosen, onchange: typed(choose) };
  return options.length > 1 && h("select", attributes, entries);
}

/**
 * @param {string[]} names
 * @param {string} chosen Empty for all. It is offered also if it has lost its last node.
 * @param {(value: string) => void} choose
 */
export function partitionMenu(names, chosen, choose) {
  const all = [...new Set(["", ...names, chosen])];
  /** @type {[string, string][]} */
  const options = all.map((name) => [name, name || "All partitions"]);
  return options.length > 2 && menu("Partition", options, chosen, choose);
}

/**
 * @param {string} label
 * @param {string | undefined} value
 * @param {(value: string) => void} change
 */
export function field(label, value, change) {
  const names = { key: label, "aria-label": `Search: ${label}`, placeholder: label };
  return h("input", {
    ...names,
    type: "search",
    spellcheck: "false",
    value,
    oninput: typed(change),
  });
}

/** @param {(value: string) => void} use */
function typed(use) {
  return (/** @type {{target: HTMLInputElement}} */ { target }) => use(target.value);
}

/**
 * @template Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string | number} key
 */
export function table(columns, rows, key) {
  const headings = columns.map(([text, classes]) =>
    h("th", { class: classes, scope: "col" }, text),
  );
  const cells = (/** @type {Row} */ row) =>
    columns.map(([text, classes, cell]) =>
      h("td", { class: classes, "data-label": typeof text === "string" && text }, cell(row)),
    );
  const body = h(
    "tbody",
    {},
    rows.map((row) => h("tr", { key: key(row) }, cells(row))),
  );
  return h("div.table", {}, h("table", {}, h("thead", {}, h("tr", {}, headings)), body));
}

/**
 * Links to other pages. One with no address is shown, but leads nowhere.
 * @param {Content} position
 * @param {Record<string, string | false | null | undefined>} links Addresses by their texts.
 */
export function pager(position, links) {
  const anchors = Object.entries(links).map(([text, href]) =>
    h("a.button", { href: href || null }, text),
  );
  const attributes = { key: "pager", "aria-label": "Pages" };
  return (
    Object.values(links).some(Boolean) &&
    h("nav.pager", attributes, h("span", {}, position), anchors)
  );
}

/**
 * One page of a list that is all at hand.
 * @template Item
 * @param {Item[]} items
 * @param {number} size
 * @param {Place} place
 */
export function pageOf(items, size, { path, query }) {
  const last = Math.max(1, Math.ceil(items.length / size));
  const page = Math.min(last, Math.max(1, Math.floor(Number(query.page)) || 1));
  const to = (/** @type {number} */ page) => address(path, { ...query, page });
  const links = { Previous: page > 1 && to(page - 1), Next: page < last && to(page + 1) };
  return {
    shown: items.slice((page - 1) * size, page * size),
    pages: pager(`Page ${page} of ${last}`, links),
  };
}

/** @param {[string, Content][]} entries Those with no content are left out. */
export function facts(entries) {
  const given = entries.filter(([, content]) => content);
  return h(
    "dl.facts",
    {},
    given.map(([term, content]) => [h("dt", {}, term), h("dd", {}, content)]),
  );
}
