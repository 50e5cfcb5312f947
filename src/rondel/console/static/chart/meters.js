// The waterfall to the first token, and the budget pass by pass.
/** @import { Chart, Gauge } from "./types.js" */
import { html, small, strip, svg } from "./build.js";

const LOW = 0.15;

/** @param {string} title @param {string} aside @param {Node} content */
function meterPanel(title, aside, content) {
  const head = html("div", { class: "rc-spread" }, html("h2", {}, title), small(aside));
  return html("section", { class: "rc-panel" }, head, content);
}

/** @param {Chart} chart */
export function waterfallPanel({ waterfall: { title, text, seconds, bars } }) {
  const rows = bars.flatMap((bar) => [
    html("span", {}, bar.label),
    strip(bar.start / (seconds || 1), bar.seconds / (seconds || 1), bar.kind),
    html("span", {}, bar.text),
  ]);
  return meterPanel(
    title,
    text,
    rows.length ? html("div", { class: "rc-rows" }, ...rows) : small("Nothing has run."),
  );
}

/**
 * Under a cap, each column is what was left at one of the steps. With none, it is what had been used.
 * @param {Gauge} gauge @param {number} step @param {{ name: string, step: number }[]} columns
 * @param {number} places How many columns the whole run has.
 */
function gaugeBlock({ label, cap, cap_text, used, texts, left }, step, columns, places) {
  const most = used.at(-1) || 1;
  const slot = 100 / Math.max(6, places);
  const bars = columns.map((column, index) => {
    const then = used[column.step] ?? 0;
    const share = cap === null ? then / most : 1 - then / (cap || 1);
    const height = 100 * Math.max(0.03, share);
    const width = places > 40 ? slot : 0.84 * slot;
    const place = { x: `${index * slot}%`, y: `${100 - height}%`, width: `${width}%`, height: `${height}%` };
    const said = left ? `${left[column.step]} left` : `${texts[column.step]} used`;
    const look = cap !== null && share < LOW ? "is-failed" : "is-model";
    return svg("rect", { class: look, ...place }, svg("title", {}, `${column.name}: ${said}`));
  });
  const name = html("span", {}, `${label} ${left ? "left" : "used"}`);
  const now = small(left ? `${left[step]} of ${cap_text}` : `${texts[step]}, with no cap`);
  const plot = svg("svg", { class: "rc-plot", "aria-hidden": true }, ...bars);
  return html("div", {}, html("div", { class: "rc-spread" }, name, now), plot);
}

/** It shows nothing that came after the step. @param {Chart} chart @param {number} step */
export function budgetPanel({ budget, steps, run }, step) {
  const numbers = steps.map((one, index) => (run.workflow ? index + 1 : one.pass));
  /** The last step so far of each pass. @type {Map<number, number>} */
  const ends = new Map();
  for (const [index, number] of numbers.slice(0, step + 1).entries()) if (number) ends.set(number, index);
  const unit = run.workflow ? "step" : "pass";
  const columns = [...ends].map(([number, end]) => ({ name: `In ${unit} ${number}`, step: end }));
  const places = new Set(numbers.filter(Boolean)).size;
  const gauges = budget.map((gauge) => gaugeBlock(gauge, step, columns, places));
  const content = gauges.length
    ? html("div", { class: "rc-gauges" }, ...gauges)
    : small("It has not started.");
  return meterPanel(`Budget, ${unit} by ${unit}`, `at step ${step + 1}`, content);
}
