// Where the reader is put when the address changes: at the top of what is new, and back in their
// place in what they have seen. Each entry of the browser's history keeps its own place.

import { here } from "./place.js";

/** @typedef {{top: number, link: string | null | undefined}} Spot */

/** Browsers limit how often an entry of the history may be written. */
const SETTLING = 150;

/** The address has changed, and its view has yet to be drawn. */
let isUnderWay = true;
/** A place that the page is not yet long enough for. @type {number | undefined} */
let wanted;
/** @type {string | undefined} */
let lastPath;
let timer = 0;

/** Call this after each drawing of what was read for the present address. */
export function arrive() {
  if (isUnderWay) {
    /** @type {Spot | null} */
    const spot = history.state;
    if (spot) comeBack(spot);
    else goToTop();
    [isUnderWay, lastPath] = [false, here().path];
  }
  if (wanted === undefined) return;
  scrollTo(0, wanted);
  if (scrollY >= wanted - 1) wanted = undefined;
}

/** @param {Spot} spot */
function comeBack({ top, link }) {
  const followed = link && document.querySelector(`main a[href="${CSS.escape(link)}"]`);
  focus(followed || document.querySelector("h1"));
  wanted = top;
}

/** A list that is only a part of its view says so with `data-paged`. */
function goToTop() {
  const list = lastPath === here().path && document.querySelector("[data-paged]");
  if (list) list.scrollIntoView();
  else scrollTo(0, 0);
  focus(list || document.querySelector("h1"));
}

/** @param {Element | null} element */
function focus(element) {
  if (element instanceof HTMLElement) element.focus({ preventScroll: true });
}

/** @param {EventTarget | null} target */
function keep(target) {
  if (isUnderWay || wanted !== undefined) return;
  const link = target instanceof Element ? target.closest("a")?.getAttribute("href") : null;
  history.replaceState({ top: scrollY, link }, "");
}

// The browser's own way acts before the view has been read.
history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  [isUnderWay, wanted] = [true, undefined];
});
addEventListener("scroll", () => {
  clearTimeout(timer);
  timer = setTimeout(() => keep(document.activeElement), SETTLING);
});
addEventListener("click", ({ target }) => keep(target), { capture: true });
for (const event of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(event, () => {
    wanted = undefined;
  });
}
