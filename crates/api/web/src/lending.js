// Who borrows from whom.
//
// Room has no owner's mark, so this is bookkeeping among siblings: those over their guarantee
// first take what is guaranteed to none of them, and then what the others leave idle, in
// proportion. Only room that another partition lends is known for what it is.

import { parentOf } from "./model.js";

/** @typedef {{name: string, used: number, guaranteed: number}} Share */
/** @typedef {{borrows: number, lends: number, partners: Share[]}} Dealings */
/** @typedef {Share & {onLentRoom: Map<string, number>}} Holding By the partition that lends. */
/**
 * What a partition has of one resource.
 * @typedef {object} Room
 * @property {number} up On the nodes that take work.
 * @property {number} draining What tasks still hold on draining nodes.
 * @property {Map<string, number>} guests What other partitions' work holds here, by partition.
 */
/** @typedef {{borrows: number, from: string[], lends: number, to: string[]}} Loans */

/** Amounts are no finer, and a percentage is rounded to it. */
const GRAIN = 0.001;

/** @type {<Item>(items: Item[], of: (item: Item) => number) => number} */
const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

/** Without what is left over from binary fractions. @param {number} figure */
const rounded = (figure) => Math.round(figure / GRAIN) / (1 / GRAIN);

/** @param {Share} share */
const excess = ({ used, guaranteed }) => rounded(used - guaranteed);

/**
 * @param {Holding[]} queues All of one partition.
 * @param {Room} room
 * @returns {Map<string, Loans>} Partners come by their paths, the largest first.
 */
export function loans(queues, { up, draining, guests }) {
  const atHome = queues.map((own) => ({
    ...own,
    used: own.used - sum([...own.onLentRoom.values()], Number),
  }));
  const families = Map.groupBy(atHome, ({ name }) => parentOf(name));
  const visitors = [...guests].map(([name, used]) => ({
    name: `partition ${name}`,
    used,
    guaranteed: 0,
    onLentRoom: new Map(),
  }));
  /** @type {Map<string, Loans>} */
  const all = new Map();

  /**
   * @param {Holding[]} siblings
   * @param {number} own The room that they have by right.
   * @param {number} extra What they have on top.
   * @param {string[]} sources Where that comes from.
   * @param {string} unowned What to call the part of `own` that is guaranteed to none of them.
   */
  const settle = (siblings, own, extra, sources, unowned) => {
    const spare = own - sum(siblings, (share) => share.guaranteed);
    const hasSpare = spare > siblings.length * GRAIN + own * 1e-9;
    const needsExtra = extra > 0 && sum(siblings, (share) => Math.max(0, excess(share))) > spare;
    const outside = [...(needsExtra ? sources : []), ...(hasSpare ? [unowned] : [])];
    const deals = dealings(siblings, own + extra);
    for (const share of siblings) {
      const { borrows = 0, lends = 0, partners = [] } = deals.get(share.name) ?? {};
      const names = partners.map(({ name }) => name);
      const from = borrows > 0 ? [...names, ...outside] : [];
      const lent = [...share.onLentRoom].filter(([, figure]) => figure > 0);
      all.set(share.name, {
        borrows: borrows + sum(lent, ([, figure]) => figure),
        from: [...lent.map(([name]) => `partition ${name}`), ...from],
        lends,
        to: lends > 0 ? names : [],
      });
      // What a parent borrows, its children borrow from the same lenders.
      const children = families.get(share.name) ?? [];
      settle(children, share.guaranteed, borrows, from, `${share.name}’s guarantee`);
    }
  };
  settle(
    [...(families.get("") ?? []), ...visitors],
    up,
    draining,
    ["draining nodes"],
    "spare room",
  );
  return all;
}

/**
 * @param {Share[]} siblings
 * @param {number} pool What they have between them.
 * @returns {Map<string, Dealings>} For each: what it has over its guarantee, what of its guarantee
 *   the others use, and whom it borrows from or lends to, the largest first.
 */
export function dealings(siblings, pool) {
  const ranked = siblings.toSorted((left, right) => excess(right) - excess(left));
  const borrowers = ranked.filter((share) => excess(share) > 0);
  const lenders = ranked.filter((share) => excess(share) < 0).reverse();

  const unowned = Math.max(0, pool - sum(siblings, (share) => share.guaranteed));
  const idle = -sum(lenders, excess);
  const lent = Math.min(idle, Math.max(0, rounded(sum(borrowers, excess) - unowned)));
  return new Map(
    siblings.map((share) => {
      const borrows = Math.max(0, excess(share));
      const lends = excess(share) < 0 ? (-excess(share) * lent) / idle : 0;
      const partners = lent > 0 && borrows + lends > 0 ? (borrows > 0 ? lenders : borrowers) : [];
      return [share.name, { borrows, lends, partners }];
    }),
  );
}
