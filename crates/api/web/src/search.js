// What a typed search means, for the lists that are all at hand.

/** Without case, and with one spelling of each accent. @param {string} text */
function fold(text) {
  return text.toUpperCase().normalize();
}

/** @param {string} search */
function termsOf(search) {
  return fold(search)
    .replace(/\s*=\s*/g, "=")
    .split(/[\s,]+/)
    .filter(Boolean);
}

/**
 * A test of whether each word of the search is a part of some name.
 * @param {string} search
 */
export function namesMatching(search) {
  const terms = termsOf(search);
  return (/** @type {string[]} */ ...names) =>
    terms.every((term) => names.some((name) => fold(name).includes(term)));
}

/**
 * A test of whether a node has each word of the search. `label=value` asks for that very value, or
 * for any if it gives none. Several values of one label are alternatives.
 * @param {string} search
 */
export function nodesMatching(search) {
  const terms = termsOf(search);
  const parts = terms.filter((term) => !term.includes("="));
  const pairs = terms.filter((term) => term.includes("="));
  const wanted = [...Map.groupBy(pairs, (pair) => pair.split("=")[0]).values()];
  const whole = terms.join(" ");
  return (/** @type {Machine} */ node) => {
    if (terms.length === 0) return true;
    const marks = [...labelsOf(node), ...(node.taints ?? [])].map(fold);
    const has = (/** @type {string} */ pair) => marks.some((mark) => isPair(mark, pair));
    const texts = [node.name, node.partition, node.drain?.reason ?? "", ...marksOf(node)].map(fold);
    const hasAll =
      wanted.every((either) => either.some(has)) &&
      parts.every((part) => texts.some((text) => text.includes(part)));
    // A value may hold spaces.
    return hasAll || has(whole);
  };
}

/**
 * @param {string} mark
 * @param {string} pair It may leave out a prefix such as `topology.kubernetes.io/`.
 */
function isPair(mark, pair) {
  const forms = [mark, mark.replace(/^[^=]*\//, "")];
  return forms.some((form) => (pair.endsWith("=") ? form.startsWith(pair) : form === pair));
}

/** @param {Machine} node */
function labelsOf({ labels = {} }) {
  return Object.entries(labels).map((pair) => pair.join("="));
}

/** Its labels and taints, as its card shows them. @param {Machine} node */
export function marksOf(node) {
  return [...labelsOf(node), ...(node.taints ?? []).map((taint) => `taint ${taint}`)];
}
