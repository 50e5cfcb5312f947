// Elements are made here. A string always becomes text, never markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | ChildList} Child */
/** @typedef {{ readonly [place: number]: Child, length: number }} ChildList */

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag
 * @param {Record<string, unknown>} attributes A function is a listener. False, null and undefined are left out.
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), (event) => value(event));
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : `${value}`);
  }
  fill(element, ...children);
  return element;
}

/** @param {Element} element @param {Child[]} children */
export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  add(fragment, children);
  element.replaceChildren(fragment);
}

/** @param {DocumentFragment} fragment @param {Child} child */
function add(fragment, child) {
  if (Array.isArray(child)) for (const one of child) add(fragment, one);
  else if (child != null && child !== false) fragment.append(child instanceof Node ? child : `${child}`);
}

let made = 0;

/** An id that ties a label to its control. */
export function newId() {
  made += 1;
  return `e${made}`;
}
