// Cost by day, as bars.

/** @import { Bill } from "../types.js" */
import { h } from "../dom.js";
import { count, dollars } from "../format.js";
import { bars, dayName, legend } from "../ui/bars.js";

const DAY_MS = 86_400_000;

/**
 * With no cost at all, as on a local model, it shows tokens.
 * @param {(Bill & { day: string, usd: string })[]} rows
 * @param {number} days
 */
export function dailyBars(rows, days) {
  const priced = rows.some((row) => Number(row.usd) > 0);
  const scale = priced ? dollars : (/** @type {number} */ tokens) => `${count(tokens)} tokens`;
  const size = (/** @type {Bill["reported"]} */ calls) =>
    priced ? Number(calls.usd) : calls.input_tokens + calls.output_tokens;
  const end = Math.max(Date.now(), ...rows.map((row) => Date.parse(row.day)));
  const columns = Array.from({ length: days }, (_, at) => {
    const day = new Date(end - (days - 1 - at) * DAY_MS).toISOString().slice(0, 10);
    const row = rows.find((one) => one.day === day);
    const [value, more] = row ? [size(row.reported), size(row.unreported)] : [0, 0];
    return {
      name: dayName(day),
      value,
      more,
      says: scale(value) + (more ? ` + at most ${scale(more)}` : ""),
    };
  });
  return h(
    "div",
    { class: "card plot" },
    columns.some(({ more }) => more) && legend("Reported", "Unreported, at most"),
    bars(`${priced ? "Cost" : "Tokens"} by day, over ${days} days`, columns, { scale }),
  );
}
