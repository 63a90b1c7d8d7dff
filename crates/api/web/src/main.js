// Picks the view that the address names, and keeps it up to date.

import * as api from "./api.js";
import { h, printable, redraw, render } from "./dom.js";
import { job } from "./job.js";
import { jobs } from "./jobs.js";
import { node } from "./node.js";
import { nodes } from "./nodes.js";
import { overview } from "./overview.js";
import { empty, heading, prose } from "./parts.js";
import { address, adjust, here } from "./place.js";
import { queues } from "./queues.js";
import { arrive } from "./scroll.js";
import * as sessions from "./session.js";
import { failedLink, followLink, signInForm } from "./sign-in.js";
import { sentence } from "./words.js";

const INTERVAL = 2000;
/** Where reading takes long, the pause is this many times as long. */
const REST = 4;
/** A read may have been slow only because the server froze, and old figures get no warning. */
const LONGEST_REST = 6000;

/** @type {[path: string, title: string, view: View][]} */
const TABS = [
  ["/", "Overview", overview],
  ["/queues", "Queues", queues],
  ["/nodes", "Nodes", nodes],
  ["/jobs", "Jobs", jobs],
];

/** @type {Identity | undefined} */
let identity;
/** @type {Drawing | undefined} */
let drawing;
/** The path that `drawing` is for. */
let path = here().path;
let trouble = "";
let reading = new AbortController();
let isDue = false;
/** `drawing` was read for the present address, and not only for its path. */
let isRead = false;

/** @param {string} message */
function nothingHere(message) {
  const advice = h("a", { href: address("/") }, "Go to the overview");
  return {
    title: "Not found",
    draw: () => [heading("Not found"), empty(prose(sentence(message)), advice)],
  };
}

/** @param {string} path */
function viewOf(path) {
  if (/^\/jobs\/\d+$/.test(path)) return job;
  if (/^\/nodes\/./.test(path)) return node;
  return TABS.find(([own]) => own === path)?.[2];
}

/** @param {AbortSignal} signal */
async function read(signal) {
  const place = here();
  const view = viewOf(place.path);
  /** @type {Identity} */
  const known = identity ?? (await api.get("/identity", {}, signal));
  identity = known;
  try {
    return (await view?.(place, signal, known)) ?? nothingHere("there is no such page");
  } catch (error) {
    const isAddress = error instanceof api.Refusal && ["not_found", "invalid"].includes(error.code);
    if (isAddress) return nothingHere(error.message);
    throw error;
  }
}

/** Reads the view again and again, until `signal` aborts. @param {AbortSignal} signal */
async function follow(signal) {
  while (sessions.isSignedIn() && !signal.aborted) {
    const began = performance.now();
    try {
      const fresh = await read(signal);
      if (signal.aborted) return;
      [drawing, trouble, isRead] = [fresh, "", true];
    } catch (error) {
      if (signal.aborted) return;
      trouble = api.trouble(error);
    }
    redraw();
    const rest = trouble ? 0 : Math.min(LONGEST_REST, REST * (performance.now() - began));
    await api.pause(Math.max(INTERVAL, rest), signal);
  }
}

async function restart() {
  reading.abort();
  reading = new AbortController();
  const { signal } = reading;
  const place = here();
  if (place.path !== path) [path, drawing] = [place.path, undefined];
  isRead = false;
  if (place.query.code) {
    adjust({ code: null });
    await followLink(place.query.code);
    return restart();
  }
  redraw();
  // A hidden tab would only load the server, and use up the browser's few connections to it.
  if (!document.hidden) follow(signal);
}

/** Leaves nothing of the session that is over. */
function forget() {
  // The address holds what its user searched for. That of a link which nobody has seen yet stays.
  if (identity) history.replaceState(null, "", address(here().path));
  [identity, drawing, trouble] = [undefined, undefined, ""];
  clear();
  restart();
}

/** At once, since a tab that is out of sight gets no frame to draw in. */
function clear() {
  document.getElementById("page")?.replaceChildren();
  document.title = "allot";
}

function bar() {
  const tabs = TABS.map(([own, title]) => {
    const isCurrent = own === path || path.startsWith(`${own}/`);
    return h("a", { href: address(own), "aria-current": isCurrent && "page" }, title);
  });
  return h(
    "header.bar",
    { key: "bar" },
    h("a.brand", { href: address("/") }, h("img", { src: "web/icon.svg", alt: "" }), "allot"),
    h("nav", { "aria-label": "Views" }, tabs),
    h("span.user", {}, identity?.user),
    h("button.plain", { onclick: api.signOut }, "Sign out"),
  );
}

function draw() {
  isDue = false;
  const page = document.getElementById("page");
  if (!page) return;
  if (!sessions.isSignedIn()) {
    document.title = "Sign in · allot";
    return render(page, signInForm());
  }
  document.title = `${printable(drawing?.title ?? "Loading")} · allot`;
  const cause = trouble || (api.isOverdue() && api.SILENT);
  const warning = cause && `Not up to date: ${cause}. Trying again…`;
  const content = drawing?.draw(here()) ?? h("p.loading", {}, "Loading…");
  render(page, [
    bar(),
    h("p.offline", { key: "offline", role: "status" }, warning),
    h("main", { key: path, class: cause && "stale" }, failedLink(), content),
  ]);
  if (isRead) arrive();
}

addEventListener("redraw", () => {
  if (!isDue) requestAnimationFrame(draw);
  isDue = true;
});
addEventListener("resize", redraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
for (const event of ["reload", "hashchange", "visibilitychange"]) {
  addEventListener(event, restart);
}
sessions.onChange(forget);
// The back button may bring a page back long after its session is over, so it is put away empty.
addEventListener("pagehide", () => {
  reading.abort();
  drawing = undefined;
  clear();
});
addEventListener("pageshow", (event) => event.persisted && restart());
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  const isTyping = event.target instanceof HTMLInputElement;
  if (event.key === "/" && !isTyping && search instanceof HTMLElement) {
    event.preventDefault();
    search.focus();
  }
});
restart();
