// Describes elements, and brings the page into line with a description.
//
// An element that is described again is kept and only changed, so selection, focus and scroll survive a redraw.
// Text reaches the page only through here, as text and with its control characters escaped.

import { escaped } from "./text.js";

/**
 * @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes
 * @typedef {{tag: string, attributes: Attributes, children: View[], text?: string}} View
 * @typedef {View | string | number | false | null | undefined} Part
 * @typedef {Part | (Part | Part[])[]} Content
 */

const SVG_TAGS = ["svg", "polyline"];

/** What each node was last drawn from. @type {WeakMap<Node, View>} */
const drawn = new WeakMap();

/**
 * The attribute `key` tells an element from its siblings as they come and go.
 * @param {string} tag With its classes, as in `p.note`. @param {Attributes} attributes @param {Content[]} content
 * @returns {View}
 */
export function h(tag, attributes = {}, ...content) {
  const [name, ...classes] = tag.split(".");
  const parts = /** @type {Part[]} */ (content.flat(2));
  const children = parts.flatMap((part) => {
    if (part === false || part === null || part === undefined || part === "") return [];
    const kept = name === "pre" ? "\n\t" : "";
    return [typeof part === "object" ? part : { tag: "#text", attributes: {}, children: [], text: escaped(`${part}`, kept) }];
  });
  return { tag: name, attributes: { class: classes.join(" ").trim() || undefined, ...attributes }, children };
}

/** @param {Element} parent @param {View[]} views */
export function draw(parent, views) {
  const nameOf = (/** @type {View | undefined} */ view) => `${view?.tag} ${view?.attributes.key ?? ""}`;
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of parent.childNodes) {
    const name = nameOf(drawn.get(node));
    (spare.get(name) ?? spare.set(name, []).get(name))?.push(node);
  }
  const nodes = views.map((view) => update(spare.get(nameOf(view))?.shift() ?? create(view), view));
  for (const unused of spare.values()) unused.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {View} view */
function create({ tag }) {
  if (tag === "#text") return document.createTextNode("");
  return SVG_TAGS.includes(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
}

/** @param {ChildNode} node @param {View} view */
function update(node, view) {
  const before = drawn.get(node);
  if (before === view) return node;
  drawn.set(node, view);
  if (!(node instanceof Element)) {
    if (before?.text !== view.text) node.textContent = view.text ?? "";
    return node;
  }
  for (const name of Object.keys({ ...before?.attributes, ...view.attributes })) {
    const value = view.attributes[name];
    if (name === "key" || value === before?.attributes[name]) continue;
    if (name.startsWith("on")) Object.assign(node, { [name]: value ?? null });
    else if (value === undefined || value === false) node.removeAttribute(name);
    else node.setAttribute(name, name === "title" ? escaped(`${value}`) : `${value}`);
  }
  draw(node, view.children);
  return node;
}
