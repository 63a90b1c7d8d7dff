import assert from "node:assert/strict";
import { test } from "node:test";
import { dealings, loans } from "../src/lending.js";

// Node has this only from version 21 on.
Map.groupBy ??= (items, keyOf) =>
  new Map(items.map((item) => [keyOf(item), items.filter((own) => keyOf(own) === keyOf(item))]));

function deal(pool, shares) {
  const siblings = Object.entries(shares).map(([name, [used, guaranteed]]) => ({
    name,
    used,
    guaranteed,
  }));
  const brief = ({ borrows, lends, partners }) => [
    borrows - lends,
    partners.map(({ name }) => name).join(""),
  ];
  return [...dealings(siblings, pool).values()].map(brief);
}

test("nobody lends while room that is guaranteed to nobody will do", () => {
  assert.deepEqual(deal(10, { a: [6, 2], b: [0, 4] }), [
    [4, ""],
    [0, ""],
  ]);
});

test("the rest is lent in proportion to what is idle", () => {
  assert.deepEqual(deal(10, { a: [6, 2], b: [1, 3], c: [0, 4] }), [
    [4, "cb"],
    [-1, "a"],
    [-2, "a"],
  ]);
});

test("neither rounding nor a draining node makes spare room", () => {
  const lenders = (up, draining, shares) => {
    const queue = ([name, [used, guaranteed]]) => ({
      name,
      used,
      guaranteed,
      onLentRoom: new Map(),
    });
    return loans(Object.entries(shares).map(queue), { up, draining, guests: new Map() }).get("a")
      .from;
  };
  assert.deepEqual(lenders(192, 0, { a: [60, 57.6], b: [0, 115.2], c: [19.2, 19.2] }), ["b"]);
  assert.deepEqual(lenders(10, 0, { a: [5, 3.333], b: [0, 3.333], c: [3.333, 3.333] }), ["b"]);
  assert.deepEqual(lenders(4, 4, { a: [8, 2], b: [0, 2] }), ["b", "draining nodes"]);
  assert.deepEqual(lenders(5, 0, { a: [5, 2], b: [0, 2] }), ["b", "spare room"]);
});
