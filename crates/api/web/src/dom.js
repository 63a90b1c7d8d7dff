// Describes elements, and brings the page in line with a description.
//
// Strings only ever become text nodes and attribute values, with their control characters escaped.
// Elements are changed in place, so that focus, selection and scrolling outlast an update.

const SVG = "http://www.w3.org/2000/svg";
/** As in `escape.rs` of the model, but for the tab, which is only a space here. */
const STEERING = /(?!\t)[\p{Cc}\p{Bidi_Control}\u2028\u2029\ufeff\ufffe\uffff]/gu;
/** @type {Record<string, string>} */
const SHORT_ESCAPES = { "\n": "\\n", "\r": "\\r" };

/** @type {WeakMap<Element, Tag>} */
const described = new WeakMap();

/** `text` with whatever could hide or reorder some of it as an escape. @param {string} text */
export function printable(text) {
  return text.replace(
    STEERING,
    (character) => SHORT_ESCAPES[character] ?? `\\u{${character.charCodeAt(0).toString(16)}}`,
  );
}

/**
 * @param {string} selector An element's name and its classes, as in `td.figure`.
 * @param {Record<string, unknown>} [attributes] `style` is an object, `onclick` and the like are
 *   functions, and `drawn` is called with the element after each update.
 * @param {...Content} content
 * @returns {Tag}
 */
export function h(selector, attributes = {}, ...content) {
  const [name = "div", ...classes] = selector.split(".");
  const all = [...classes, attributes.class].filter(Boolean).join(" ");
  return { name, attributes: { ...attributes, class: all || null }, children: flatten(content) };
}

/**
 * @param {Content} content
 * @returns {(Tag | string)[]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  if (content === false || content === null || content === undefined) return [];
  return [typeof content === "number" ? String(content) : content];
}

/**
 * @param {Element} parent
 * @param {Content} content
 */
export function render(parent, content) {
  const children = flatten(content);
  const keyOf = (/** @type {Node} */ node) =>
    node instanceof Element ? described.get(node)?.attributes.key : undefined;
  // What has a key keeps its element, also when others before it come and go.
  const keys = new Set(children.map((child) => typeof child !== "string" && child.attributes.key));
  const keyed = new Map();
  for (const node of [...parent.childNodes]) {
    const key = keyOf(node);
    if (key !== undefined && keys.has(key)) keyed.set(key, node);
    else if (key !== undefined) node.remove();
  }
  let next = parent.firstChild;
  for (const child of children) {
    const key = typeof child === "string" ? undefined : child.attributes.key;
    const free = next && keyOf(next) === undefined ? next : null;
    const node = nodeFor(child, key === undefined ? free : keyed.get(key), parent);
    while (keyed.has(key) && next && next !== node && keyOf(next) === undefined) next = drop(next);
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
    if (node instanceof Element && typeof child !== "string") update(node, child);
  }
  while (next) next = drop(next);
}

/** Removes a node, and gives the one after it. @param {ChildNode} node */
function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/**
 * `old` if that will do, and otherwise a new node.
 * @param {Tag | string} child
 * @param {ChildNode | null | undefined} old
 * @param {Element} parent
 * @returns {ChildNode}
 */
function nodeFor(child, old, parent) {
  if (typeof child === "string") {
    const text = printable(child);
    if (!(old instanceof Text)) return new Text(text);
    if (old.data !== text) old.data = text;
    return old;
  }
  if (old instanceof Element && old.localName === child.name) return old;
  return document.createElementNS(child.name === "svg" ? SVG : parent.namespaceURI, child.name);
}

/**
 * @param {Element} element
 * @param {Tag} tag
 */
function update(element, tag) {
  const before = described.get(element)?.attributes ?? {};
  const { drawn } = tag.attributes;
  described.set(element, tag);
  render(element, tag.children);
  for (const name of Object.keys({ ...before, ...tag.attributes })) {
    if (tag.attributes[name] !== before[name]) set(element, name, tag.attributes[name]);
  }
  if (typeof drawn === "function") drawn(element);
}

/**
 * @param {Element} element
 * @param {string} name
 * @param {unknown} value
 */
function set(element, name, value) {
  if (name === "key" || name === "drawn") return;
  if (name.startsWith("on") || name === "value") {
    Reflect.set(element, name, value ?? (name === "value" ? "" : null));
  } else if (name === "style" && element instanceof HTMLElement) {
    // The content security policy forbids the attribute, but not its properties.
    element.style.cssText = "";
    for (const [property, text] of Object.entries(value ?? {})) {
      element.style.setProperty(property, text);
    }
  } else if (value === null || value === undefined || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : printable(String(value)));
  }
}

/** Asks for the page to be drawn again from what it has. */
export function redraw() {
  dispatchEvent(new Event("redraw"));
}

/** Asks for the page to be read from the server again. */
export function reload() {
  dispatchEvent(new Event("reload"));
}
