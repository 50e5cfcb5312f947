// Cost by day as bars. The table beside it holds the same for those who cannot see them.

import { h } from "../dom.js";
import { count, dollars } from "../format.js";

const DAY_MS = 86_400_000;
const names = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", timeZone: "UTC" });

/** @param {string} day */
export const dayName = (day) => names.format(new Date(day));

/**
 * With no cost at all, as on a local model, it shows tokens.
 * @param {{ day: string, usd: number, input_tokens: number, output_tokens: number }[]} rows
 * @param {number} days
 */
export function bars(rows, days) {
  const priced = rows.some((row) => row.usd > 0);
  const show = priced ? dollars : (/** @type {number} */ tokens) => `${count(tokens)} tokens`;
  const values = new Map(
    rows.map((row) => [row.day, priced ? Number(row.usd) : row.input_tokens + row.output_tokens]),
  );
  const end = Math.max(Date.now(), ...rows.map((row) => Date.parse(row.day)));
  const all = Array.from({ length: days }, (_, at) =>
    new Date(end - (days - 1 - at) * DAY_MS).toISOString().slice(0, 10),
  );
  const top = roundedUp(Math.max(...values.values()));

  const columns = all.map((day) => {
    const [value, bar] = [values.get(day) ?? 0, h("span")];
    bar.style.height = value ? `max(2px, ${(100 * value) / top}%)` : "0";
    return h("div", { title: `${dayName(day)}: ${show(value)}` }, bar);
  });
  return h(
    "div",
    {
      class: "card bars",
      role: "img",
      "aria-label": `${priced ? "Cost" : "Tokens"} by day, over ${days} days`,
    },
    h(
      "div",
      { class: "bars-scale" },
      [top, top / 2, 0].map((value) => h("span", {}, show(value))),
    ),
    h("div", { class: "bars-plot" }, columns),
    h(
      "div",
      { class: "bars-days" },
      [0, (days - 1) >> 1, days - 1].map((at) => h("span", {}, dayName(all[at]))),
    ),
  );
}

/** @param {number} value */
function roundedUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return unit * ([1, 2, 3, 4, 5, 6, 8].find((step) => step * unit >= value) ?? 10);
}
