// Calls the server, as the browser's session.

import { redraw } from "./dom.js";
import { search } from "./place.js";
import * as sessions from "./session.js";

/** A smaller difference between the server's clock and ours may be the header's rounding. */
const LEAST_SKEW = 3;

/** How long an answer may take: until the page warns, and until it gives a change or a read up. */
const PATIENCE = { warning: 3000, change: 10_000, read: 8000, slowRead: 60_000 };
/** The server sends something on a stream every five seconds. */
const LONGEST_SILENCE = 12_000;

export const SILENT = "the server does not answer";

let skew = 0;
/** The reads whose answers are overdue. @type {Set<AbortSignal>} */
const overdue = new Set();
/**
 * A read is soon given up, since another server may have taken over. In case this one was only
 * slow, the next read of that route gets longer.
 * @type {Map<string, number>}
 */
const slowRoutes = new Map();
sessions.onChange(() => slowRoutes.clear());

export class Refusal extends Error {
  /** @param {Schemas["Error"]} error */
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

/**
 * Whether a request surely changed nothing. A server may fail just after it has stored a change.
 * @param {unknown} error
 */
export function isRefused(error) {
  return error instanceof Refusal && error.code !== "unavailable";
}

export function isOverdue() {
  return overdue.size > 0;
}

/** Unix seconds by the server's clock. */
export function now() {
  return Date.now() / 1000 + skew;
}

/**
 * @param {string} route
 * @param {RequestInit} options
 * @param {string | null} token
 */
async function call(route, options, token) {
  const headers = new Headers({ "Content-Type": "application/json" });
  if (token !== null) headers.set("Authorization", `Bearer ${token}`);
  const response = await fetch(`api/v1${route}`, { ...options, headers });
  const ahead = (Date.parse(response.headers.get("Date") ?? "") - Date.now()) / 1000;
  skew = Math.abs(ahead) > LEAST_SKEW ? ahead : 0;
  if (response.ok) return response;
  throw new Refusal((await response.json()).error);
}

/**
 * Calls as the session that this tab shows, and never as the next. No answer outlives it.
 * @param {string} route
 * @param {RequestInit} options
 */
async function send(route, options) {
  const session = sessions.current();
  sessions.catchUp();
  const signal = AbortSignal.any([session.signal, options.signal ?? session.signal]);
  try {
    return await call(route, { ...options, signal }, session.token);
  } catch (error) {
    const isOver = error instanceof Refusal && error.code === "unauthenticated";
    if (isOver) sessions.drop(session, error.message);
    throw error;
  }
}

/** @param {unknown} body @returns {RequestInit} */
function posting(body) {
  return {
    method: "POST",
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(PATIENCE.change),
  };
}

/**
 * @template Answer
 * @param {string} route
 * @param {Query} query
 * @param {AbortSignal} signal
 * @returns {Promise<Answer>}
 */
export async function get(route, query, signal) {
  const allowed = slowRoutes.get(route) ?? PATIENCE.read;
  const patience = AbortSignal.any([signal, AbortSignal.timeout(allowed)]);
  const timer = setTimeout(() => {
    overdue.add(patience);
    redraw();
  }, PATIENCE.warning);
  try {
    const answer = await (await send(route + search(query), { signal: patience })).json();
    if (!overdue.has(patience)) slowRoutes.delete(route);
    return answer;
  } catch (error) {
    if (isLate(error)) slowRoutes.set(route, Math.min(2 * allowed, PATIENCE.slowRead));
    throw error;
  } finally {
    clearTimeout(timer);
    overdue.delete(patience);
  }
}

/**
 * Every page of a list.
 * @template Item
 * @param {string} route
 * @param {AbortSignal} signal
 */
export async function list(route, signal) {
  /** @type {Item[]} */
  const items = [];
  /** @type {string | null | undefined} */
  let page;
  do {
    /** @type {Page<Item>} */
    const part = await get(route, { page }, signal);
    items.push(...part.items);
    page = part.next;
  } while (page);
  return items;
}

/**
 * @param {string} route
 * @param {unknown} [body]
 */
export async function post(route, body) {
  return (await send(route, posting(body))).json();
}

/**
 * The values of a stream, until it ends, breaks or falls silent.
 * @template Line
 * @param {string} route
 * @param {Query} query
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Line>}
 */
export async function* stream(route, query, signal) {
  const silence = new AbortController();
  /** @type {<Part>(part: Promise<Part> | undefined) => Promise<Part | undefined>} */
  const soon = async (part) => {
    const timer = setTimeout(() => silence.abort(), LONGEST_SILENCE);
    return await part?.finally(() => clearTimeout(timer));
  };
  const options = { signal: AbortSignal.any([signal, silence.signal]) };
  const body = (await soon(send(route + search(query), options)))?.body;
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read = await soon(reader?.read()); read?.value; read = await soon(reader?.read())) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop() ?? "";
    yield* lines.filter(Boolean).map((line) => JSON.parse(line));
  }
}

/** @param {string} code From `allot open`. */
export async function signIn(code) {
  const { token } = await (await call("/sessions", posting({ code }), null)).json();
  end(sessions.replace(token));
}

/** The token is used once, and not kept. @param {string} token */
export async function signInWithToken(token) {
  await signIn((await (await call("/sessions/codes", posting(null), token)).json()).code);
}

export function signOut() {
  end(sessions.replace(null));
}

/** Makes any copy of a session useless. @param {string | null} token */
function end(token) {
  if (token === null) return;
  // The browser has forgotten it already, so a server that is away must not stand in the way.
  call("/sessions/end", { ...posting({ token }), keepalive: true }, null).catch(() => {});
}

/** What went wrong, for a person. @param {unknown} error */
export function trouble(error) {
  if (error instanceof Refusal) return error.message;
  return isLate(error) ? SILENT : "the server cannot be reached";
}

/** @param {unknown} error */
function isLate(error) {
  return error instanceof DOMException && error.name === "TimeoutError";
}

/**
 * Ends early if `signal` aborts.
 * @param {number} milliseconds
 * @param {AbortSignal} signal
 */
export function pause(milliseconds, signal) {
  const over = AbortSignal.any([signal, AbortSignal.timeout(milliseconds)]);
  return new Promise((resolve) => {
    if (over.aborted) resolve(undefined);
    over.addEventListener("abort", resolve);
  });
}
