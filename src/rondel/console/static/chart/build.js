// Elements from data. A string always becomes a text node, never markup.

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */
/** @typedef {Node | string | false | null | undefined} Child */

/** @template {Element} E @param {E} element @param {Attributes} attributes @param {Child[]} children */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) element.setAttribute(name, String(value));
  }
  for (const child of children) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} T
 * @param {T} tag @param {Attributes} attributes @param {Child[]} children
 */
export function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {Attributes} attributes @param {Child} content @param {() => void} action */
export function button(attributes, content, action) {
  const made = html("button", { type: "button", ...attributes }, content);
  made.addEventListener("click", action);
  return made;
}

/** @param {string} text */
export function small(text) {
  return html("span", { class: "rc-small" }, text);
}

/** A bar on a track, placed by fractions. @param {number} start @param {number} length @param {string} kind */
export function strip(start, length, kind) {
  const width = Math.min(100, Math.max(0.8, 100 * length));
  const x = Math.max(0, Math.min(100 * start, 100 - width));
  const bar = svg("rect", { class: `is-${kind}`, x: `${x}%`, width: `${width}%`, height: "100%", rx: 3 });
  return svg("svg", { class: "rc-plot", "aria-hidden": true }, bar);
}

export const ICONS = {
  play: "M3.5 1 13 7l-9.5 6z",
  pause: "M2.5 1.5h3v11h-3zM8.5 1.5h3v11h-3z",
  back: "M2 2h2v10H2zM12 2v10L4.5 7z",
  forward: "M10 2h2v10h-2zM2 2v10l7.5-5z",
  close: "M2.6 1.4 7 5.8l4.4-4.4 1.2 1.2L8.2 7l4.4 4.4-1.2 1.2L7 8.2l-4.4 4.4-1.2-1.2L5.8 7 1.4 2.6z",
};

/** @param {keyof typeof ICONS} icon @param {string} label @param {() => void} action */
export function roundButton(icon, label, action) {
  const picture = svg("svg", { viewBox: "0 0 14 14", "aria-hidden": true }, svg("path", { d: ICONS[icon] }));
  return button({ class: "rc-round", "aria-label": label, title: label }, picture, action);
}
