// Figures over time as bars. A table beside them holds the same for the keyboard and for screen readers.

import { h } from "../dom.js";

const days = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", timeZone: "UTC" });

/** @param {string} day */
export const dayName = (day) => days.format(new Date(day));

/**
 * `more` is drawn on top of `value`, and paler. `says` has both in words.
 * @typedef {{ name: string, value: number, more?: number, says: string, href?: string }} Column
 */

/**
 * @param {string} label
 * @param {Column[]} columns
 * @param {{ scale: (value: number) => string, least?: number, tone?: string }} options
 */
export function bars(label, columns, { scale, least = 0, tone = "" }) {
  const top = roundedUp(Math.max(least, ...columns.map(({ value, more = 0 }) => value + more)));

  /** @param {number} value @param {string} kind */
  function part(value, kind) {
    const bar = h("span", { class: kind });
    bar.style.height = `max(2px, ${(100 * value) / top}%)`;
    return value > 0 && bar;
  }

  const drawn = columns.map(({ name, value, more = 0, says, href }) =>
    h(
      href ? "a" : "div",
      { title: `${name}: ${says}`, href, tabindex: href && -1 },
      part(more, "pale"),
      part(value, ""),
    ),
  );
  const marks = [top, top / 2, 0].map((value) => h("span", {}, scale(value)));
  const last = columns.length - 1;
  const names = [0, last >> 1, last].map((at) => h("span", {}, columns[at].name));
  return h(
    "div",
    { class: `bars ${tone}`, role: "group", "aria-label": label },
    h("div", { class: "bars-scale", "aria-hidden": "true" }, marks),
    h("div", { class: "bars-plot", "aria-hidden": "true" }, drawn),
    h("div", { class: "bars-days", "aria-hidden": "true" }, names),
  );
}

/** What the solid and the pale parts of the bars stand for. @param {string} solid @param {string} pale */
export function legend(solid, pale) {
  return h("p", { class: "legend" }, h("span", {}, solid), h("span", { class: "pale" }, pale));
}

/** To a number whose half is round too. @param {number} value */
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * ([1, 2, 4, 6, 8].find((step) => step * unit >= value) ?? 10);
}
