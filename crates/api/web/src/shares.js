// What the past counts for: budgets, and users' shares of their queues.

import { h } from "./dom.js";
import { sumOf, useOf } from "./measured.js";
import { card, meter, nothing, table } from "./parts.js";
import { address } from "./place.js";
import * as words from "./words.js";

const MOST_USERS = 50;

/** What is left of one. @param {Schemas["BudgetStatus"] | null | undefined} status */
export function budget(status) {
  if (!status) return nothing();
  const allowances = Object.entries({ CPU: status.cpu_hours, GPU: status.gpu_hours });
  const period = status.per === "day" ? "today" : `this ${status.per}`;
  const renews = `It renews on ${words.dated(status.renews)}`;
  return allowances.map(([resource, own]) => {
    if (!own) return null;
    const text =
      own.left > 0
        ? `${words.number(own.left)} of ${words.number(own.total)} ${resource} hours ${period}`
        : `No ${resource} hours until ${words.dated(status.renews)}`;
    const note = h("small", { class: own.left <= 0 && "refusal" }, text);
    return h("span.allowance", { title: renews }, meter(own.total, { up: own.left }), note);
  });
}

/**
 * @param {UserStatus[]} users
 * @param {QueueMeasured[]} holders Those of the partition.
 * @param {string} partition
 * @param {string} resource
 */
export function usersCard(users, holders, partition, resource) {
  const byUser = Map.groupBy(holders, ({ user }) => user);
  const rowOf = (/** @type {UserStatus} */ status) => {
    const queue = status.queue === "root" ? "" : status.queue;
    const own = (byUser.get(status.user) ?? []).filter(
      (holder) => !queue || `${holder.queue}.`.startsWith(`${queue}.`),
    );
    return {
      ...status,
      href: address("/jobs", { queue, user: status.user, partition }),
      recent: new Map(Object.entries(status.recent_use ?? {})).get(partition),
      use: sumOf(own.map((holder) => useOf(holder, resource))),
    };
  };
  const all = users.map(rowOf).filter((row) => row.recent !== undefined || row.budget);
  if (all.length === 0) return null;
  const rows = all
    .sort((left, right) => (right.recent ?? 0) - (left.recent ?? 0))
    .slice(0, MOST_USERS);
  const used = (/** @type {import("./measured.js").Use | undefined} */ use) =>
    use
      ? `${words.amount(resource, use.busy)} of ${words.quantity(resource, use.held)}`
      : nothing();
  /** @type {(Column<(typeof rows)[number]> | false)[]} */
  const columns = [
    [
      "User",
      "lead",
      ({ href, user, queue }) => [h("a", { href }, user), h("small", {}, ` in ${queue}`)],
    ],
    rows.some(({ recent }) => recent !== undefined) && [
      "Held lately",
      "recent",
      ({ recent }) =>
        recent === undefined
          ? nothing()
          : h("span.done", {}, meter(1, { running: recent }), words.share(recent)),
    ],
    rows.some(({ use }) => use) && ["Used of what is measured", "using", ({ use }) => used(use)],
    rows.some((row) => row.budget) && ["Budget left", "budget", (row) => budget(row.budget)],
  ];
  const rest = all.length - rows.length;
  return card(
    "Users",
    rest > 0 && h("small", {}, `Search for any of ${words.number(rest)} more`),
    h(
      "div.stacked",
      {},
      table(
        columns.filter((column) => column !== false),
        rows,
        ({ href }) => href,
      ),
    ),
  );
}
