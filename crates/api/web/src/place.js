// The address holds all of a view's state, so that any view can be linked to.

import { redraw, reload } from "./dom.js";

/** @returns {Place} */
export function here() {
  const [path = "", ...query] = location.hash.slice(1).split("?");
  return { path: path || "/", query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** `?a=1`, without what is empty. @param {Query} query */
export function search(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const text = String(new URLSearchParams(given.map(([key, value]) => [key, String(value)])));
  return text && `?${text}`;
}

/**
 * @param {string} path
 * @param {Query} [query]
 */
export function address(path, query = {}) {
  return `#${path}${search(query)}`;
}

/** @param {string} name */
export function nodeAddress(name) {
  return address(`/nodes/${encodeURIComponent(name)}`);
}

/** The name in the path of a node's page. @param {string} path */
export function nodeIn(path) {
  // Unlike `decodeURIComponent`, this takes any text.
  return new URLSearchParams(`name=${path.slice("/nodes/".length)}`).get("name") ?? "";
}

/** The address of this view with other options. @param {Query} changes */
export function varied(changes) {
  const { path, query } = here();
  return address(path, { ...query, ...changes });
}

/** Changes options that only say how to draw, with no entry in the history. @param {Query} changes */
export function adjust(changes) {
  history.replaceState(history.state, "", varied(changes));
  redraw();
}

/** As `adjust`, for options that change what is read. @param {Query} changes */
export function refine(changes) {
  adjust({ page: null, ...changes });
  reload();
}
