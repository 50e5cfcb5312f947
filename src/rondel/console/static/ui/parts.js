// Pieces that several pages show.

/** @import { Child } from "../dom.js" */
/** @import { IconName } from "./icons.js" */
import { h } from "../dom.js";
import { clipped, words } from "../format.js";
import { button, messageOf } from "./controls.js";
import { icon } from "./icons.js";

const SHOWN_CHARS = 200_000;

/** @type {Record<string, string>} */
const TONES = {
  done: "ok",
  approved: "ok",
  running: "busy",
  queued: "idle",
  paused: "wait",
  waiting: "wait",
  open: "wait",
  stopped: "warn",
  refused: "warn",
  unknown: "warn",
  failed: "danger",
  denied: "danger",
};

/**
 * A ring whose shape, and not only its colour, tells the state.
 * @param {string} name
 * @param {string} label
 */
export function status(name, label = words(name)) {
  return h("span", { class: `status ${TONES[name] ?? "off"}` }, label);
}

/** @param {string} text @param {string} tone */
export function tag(text, tone = "") {
  return h("span", { class: `tag ${tone}` }, text);
}

/** @param {string} title @param {string} lead @param {Child[]} controls */
export function heading(title, lead, ...controls) {
  const text = h("div", {}, h("h1", {}, title), h("p", { class: "lead" }, lead));
  return h("header", { class: "heading" }, text, h("div", { class: "actions" }, ...controls));
}

/** @param {string} title @param {Child[]} children */
export function section(title, ...children) {
  return h("section", { class: "section" }, h("h2", {}, title), ...children);
}

/** @param {IconName} name @param {string} title @param {Child} text @param {Child} [action] */
export function empty(name, title, text, action) {
  const picture = h("span", { class: "state-ring" }, icon(name));
  return h(
    "div",
    { class: "state" },
    picture,
    h("p", { class: "state-title" }, title),
    h("p", {}, text),
    action,
  );
}

/** @param {unknown} error @param {() => unknown} retry */
export function failure(error, retry) {
  const again = button("Try again", retry, { icon: "retry" });
  const element = empty("alert", "This could not be loaded", messageOf(error), again);
  element.classList.add("failed");
  element.setAttribute("role", "alert");
  return element;
}

export function loading(rows = 4) {
  const bars = Array.from({ length: rows }, () => h("span"));
  return h("div", { class: "loading", role: "status", "aria-label": "Loading" }, bars);
}

/** @param {string} tone @param {Child[]} children */
export function notice(tone, ...children) {
  return h("div", { class: `notice ${tone}` }, icon("alert"), h("p", {}, ...children));
}

/** Text as it is, in a box that the keyboard can scroll. @param {string} text */
export function code(text, most = SHOWN_CHARS) {
  return h("pre", { class: "code", tabindex: 0 }, clipped(text, most));
}

/**
 * Pairs without a value are left out.
 * @param {string} kind
 * @param {[string, Child][]} pairs
 */
export function facts(kind, pairs) {
  const given = pairs.filter(([, value]) => value != null && value !== false);
  return h(
    "dl",
    { class: kind },
    given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))),
  );
}

/**
 * On a phone each row becomes a small card, led by the cell of the kind "main".
 * @template T
 * @param {string} label @param {T[]} rows @param {[title: string, kind: string, cell: (row: T) => Child][]} columns
 */
export function table(label, rows, columns) {
  const head = columns.map(([title, kind]) => h("th", { scope: "col", class: kind }, title));
  const body = rows.map((row) => {
    const cells = columns.map(([title, kind, cell]) =>
      h("td", { class: kind, "data-label": title }, cell(row)),
    );
    return h("tr", {}, cells);
  });
  const parts = [h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)];
  return h("div", { class: "card" }, h("table", { class: "table", "aria-label": label }, parts));
}
