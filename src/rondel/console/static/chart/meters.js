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

/** Under a cap, each column is what was left after a pass. With none, it is what had been used.
 * @param {Gauge} gauge @param {number} pass @param {string} unit */
function gaugeBlock({ label, cap, cap_text, used, texts }, pass, unit) {
  const most = Math.max(...used) || 1;
  const shares = cap === null ? used.map((one) => one / most) : used.map((one) => 1 - one / (cap || 1));
  const slot = 100 / Math.max(6, shares.length);
  const columns = shares.map((share, index) => {
    const height = 100 * Math.max(0.03, share);
    const look = `${index < pass ? "is-past" : "is-ahead"}${cap !== null && share < LOW ? " is-low" : ""}`;
    const width = shares.length > 40 ? slot : 0.84 * slot;
    const place = { x: `${index * slot}%`, y: `${100 - height}%`, width: `${width}%`, height: `${height}%` };
    return svg(
      "rect",
      { class: look, ...place },
      svg("title", {}, `After ${unit} ${index + 1}: ${texts[index]} used`),
    );
  });
  const now = texts[pass - 1] ?? "0";
  const name = html("span", {}, `${label} ${cap === null ? "used" : "left"}`);
  return html(
    "div",
    {},
    html(
      "div",
      { class: "rc-spread" },
      name,
      small(cap === null ? `${now}, with no cap` : `${now} used of ${cap_text}`),
    ),
    svg("svg", { class: "rc-plot", "aria-hidden": true }, ...columns),
  );
}

/** @param {Chart} chart @param {number} step */
export function budgetPanel({ budget, steps, run }, step) {
  const passes = budget[0]?.used.length ?? 0;
  const unit = run.workflow ? "step" : "pass";
  const reached = run.workflow ? step + 1 : steps.slice(0, step + 1).findLast((one) => one.pass)?.pass;
  const pass = Math.min(passes, reached ?? 0);
  const gauges = html("div", { class: "rc-gauges" }, ...budget.map((gauge) => gaugeBlock(gauge, pass, unit)));
  const content = passes ? gauges : small("No pass has ended.");
  return meterPanel(`Budget, ${unit} by ${unit}`, pass ? `after ${unit} ${pass}` : "", content);
}
