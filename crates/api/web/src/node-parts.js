// What a node's card and its page both show.

import { h } from "./dom.js";
import { heldMeter, measuredPart, useOf } from "./measured.js";
import { badge, jobLink, meter, prose, when } from "./parts.js";
import { marksOf } from "./search.js";
import { windowNote } from "./windows.js";
import * as words from "./words.js";

const MOST_GPUS_DRAWN = 16;

/** All that hold, the gravest first. It is `up` only if nothing else is. @param {Machine} node */
export function statesOf({ state, drain, connected, problems }) {
  const isDown = state === "down";
  const states = Object.entries({
    down: isDown,
    draining: state === "draining" || drain,
    disconnected: !isDown && !connected,
    troubled: !isDown && connected && problems.length > 0,
  }).flatMap(([name, holds]) => (holds ? name : []));
  return states.length > 0 ? states : ["up"];
}

/** @param {Machine} node */
export function badges(node) {
  return h("span.badges", {}, statesOf(node).map(badge));
}

/** What it holds of each resource and of its slots, and what it uses. @param {Machine} node */
export function gauges(node) {
  const { slots, ready_slots: ready, running_tasks: running, gpus = [] } = node;
  /** @type {(name: string, bar: Content, figures: Content, used?: string) => Content} */
  const line = (name, bar, figures, used) =>
    h(
      "div.gauge",
      {},
      h("span", {}, name),
      h("span.used", {}, used),
      h("span.figure", {}, figures),
      bar,
    );
  const gauge = (/** @type {string} */ resource) => {
    const [held, whole] = [
      words.amountOf(node.used, resource),
      words.amountOf(node.resources, resource),
    ];
    const use = useOf(node.measured, resource);
    const isByDevice = resource === "gpu" && gpus.length > 0 && gpus.length <= MOST_GPUS_DRAWN;
    const part = measuredPart(resource, held, use);
    // Without its unit where that is the whole's, so that the line fits a card.
    const busy = use && words.fraction(resource, use.busy, whole).split(" / ")[0];
    return line(
      words.resourceName(resource),
      isByDevice ? h("span.devices", {}, gpus.map(device)) : heldMeter(whole, held, use),
      [words.fraction(resource, held, whole), h("span.faint", {}, " held")],
      use && `${busy} used${part ? ` ${part}` : ""},`,
    );
  };
  return h(
    "div.gauges",
    {},
    words.offered(node.resources).map(gauge),
    slots
      ? line(
          "Slots",
          meter(slots, { running, unready: slots - Math.max(ready, running) }),
          [`${running} / ${slots}`, h("span.faint", {}, " busy")],
          ready < slots ? `${ready} ready,` : undefined,
        )
      : line("Tasks", null, words.number(running)),
  );
}

/** @param {NodeGpu} gpu */
export function gpuMeter({ held, busy_percent: busy }) {
  const use = typeof busy === "number" ? { busy: busy / 100, held: held / 1000 } : undefined;
  return heldMeter(1, held / 1000, use);
}

/** @param {NodeGpu} own */
function device(own) {
  const { gpu, held, busy_percent: busy } = own;
  const used = typeof busy === "number" ? `, ${busy}% used` : "";
  const text = `GPU ${gpu}: ${held > 0 ? `${words.share(held / 1000)} held` : "free"}${used}`;
  return h("span", { role: "img", "aria-label": text, title: text }, gpuMeter(own));
}

/**
 * What keeps work off it, and what else is worth knowing.
 * @param {Machine} node
 * @param {WindowStatus[]} windows Those that keep it.
 */
export function remarks(node, windows) {
  const hold = (/** @type {string} */ state, /** @type {number} */ job) =>
    h(
      "p.hold",
      {},
      h("i.swatch", { "data-state": state }),
      `${words.sentence(state)} for `,
      jobLink(job),
    );
  const since = node.down_since;
  return [
    since && h("p.refusal", {}, `Down since ${words.dated(since)}, `, when(since)),
    node.reserved_for && hold("reserved", node.reserved_for),
    node.claimed_for.map((job) => hold("claimed", job)),
    windows.map(windowNote),
    node.drain && drainNote(node.drain),
    node.problems.map((problem) => h("p.refusal", {}, prose(words.sentence(problem)))),
    node.other_schedulers && otherUse(node.other_schedulers),
    node.unenforced && h("p.faint", {}, `Limits not enforced: ${node.unenforced.join(", ")}`),
    node.notes?.map((note) => h("p.faint", {}, prose(words.sentence(note)))),
  ];
}

/** @param {Machine} node */
export function chips(node) {
  const marks = [
    node.partition !== "default" && `partition ${node.partition}`,
    ...marksOf(node),
    node.version && `allot ${node.version}`,
  ];
  return h(
    "ul.chips",
    {},
    marks.map((mark) => mark && h("li", {}, mark)),
  );
}

/** @param {Schemas["OtherUse"]} use */
function otherUse({ pods, used }) {
  const amounts = words.offered(used).map((own) => words.quantity(own, words.amountOf(used, own)));
  const taken = [words.count(pods, "pod"), ...amounts].join(", ");
  return h("p.faint", {}, `Other schedulers have the rest of it: ${taken}`);
}

/** @param {Schemas["Drain"]} drain */
function drainNote({ user, time, reason }) {
  return h("p.drain", {}, `Drained by ${user} ${words.ago(time)}`, reason && `: ${reason}`);
}
