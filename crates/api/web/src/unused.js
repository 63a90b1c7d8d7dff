// Who holds most without using it.

import { h } from "./dom.js";
import { heldMeter, idleness, MEASURED, unusedOf, useOf } from "./measured.js";
import { card, choice } from "./parts.js";
import { address, adjust } from "./place.js";
import * as words from "./words.js";

const MOST_LISTED = 4;
/** Work that keeps more than this part of its room busy is not worth a line. */
const WELL_USED = 0.75;

/**
 * @param {QueueMeasured[]} holders
 * @param {string | undefined} wanted The resource that the address names.
 */
export function unusedCard(holders, wanted) {
  const resources = MEASURED.filter((resource) =>
    holders.some((holder) => useOf(holder, resource)?.held),
  );
  const resource = resources.find((own) => own === (wanted ?? "gpu")) ?? resources[0];
  if (!resource) return null;
  const worst = holders
    .flatMap((holder) => {
      const use = useOf(holder, resource);
      return use && use.busy < WELL_USED * use.held ? { holder, use } : [];
    })
    .sort((left, right) => unusedOf(right.use) - unusedOf(left.use))
    .slice(0, MOST_LISTED);
  const longest = Math.max(...worst.map(({ use }) => use.held));
  const line = (/** @type {(typeof worst)[number]} */ { holder, use }) => {
    const { user, queue, partition } = holder;
    const idle = idleness(holder);
    const href = address("/jobs", { user, queue, partition, state: "running" });
    const where = partition === "default" ? queue : `${queue}, ${partition}`;
    const [busy, held] = [use.busy, use.held].map((figure) => words.amount(resource, figure));
    const figures =
      resource === "gpu" && idle ? `${held} idle for ${idle}` : `${busy} of ${held} used`;
    return h(
      "li",
      { key: href },
      h("a", { href }, user, h("small", {}, ` in ${where}`)),
      heldMeter(longest, use.held, use),
      h("span.figure", {}, figures),
    );
  };
  return card(
    "Held but not used",
    choice("Unused resource", words.resourceOptions(resources), resource, (unused) =>
      adjust({ unused }),
    ),
    worst.length > 0
      ? h("ul.unused", {}, worst.map(line))
      : h("p.faint", {}, "Everybody uses most of what they hold."),
  );
}
