// Runs, failures, latency and cost, step by step.

/** @import { Child } from "../dom.js" */
/** @import { Query } from "../types.js" */
/** @import { Figures, Overview, RunsLink } from "./types.js" */
import { atMost } from "../bill.js";
import { h } from "../dom.js";
import { count, dollars, duration, plural } from "../format.js";
import { bars, dayName, legend } from "../ui/bars.js";
import { section, table } from "../ui/parts.js";

const DAY_SECONDS = 86_400;
const clock = new Intl.DateTimeFormat(undefined, { weekday: "short", hour: "numeric", minute: "2-digit" });

/** @param {number | null} seconds */
export const latency = (seconds) => (seconds === null ? "–" : duration(1_000 * seconds));

/** @param {Figures} step */
const failed = (step) => step.statuses.failed ?? 0;

/** @param {Overview} found @param {RunsLink} runs */
export function overTime({ steps, step_seconds, unreported_usd }, runs) {
  const daily = step_seconds >= DAY_SECONDS;
  const nameOf = (/** @type {Figures} */ { since }) =>
    daily ? dayName(since) : clock.format(new Date(since));

  /**
   * @param {string} title
   * @param {Query} filter
   * @param {(step: Figures) => { value: number, more?: number, says: string }} measure
   * @param {Parameters<typeof bars>[2]} options
   * @param {Child} [key]
   */
  function plot(title, filter, measure, options, key) {
    const columns = steps.map((step) => {
      const size = measure(step);
      return { ...size, name: nameOf(step), href: size.value || size.more ? runs(filter, step) : undefined };
    });
    return h("div", { class: "card plot" }, h("h3", {}, title), key, bars(title, columns, options));
  }

  const whole = { scale: count, least: 2 };
  const plots = [
    plot("Runs", {}, (step) => ({ value: step.runs, says: plural(step.runs, "run") }), whole),
    plot("Failures", { status: "failed" }, failures, { ...whole, tone: "danger" }),
    plot("Time at work", { status: "done" }, times, { scale: latency }, legend("Median", "95th percentile")),
    plot(
      "Cost",
      { sort: "cost" },
      costs,
      { scale: dollars },
      Number(unreported_usd) > 0 && legend("Reported", "Unreported, at most"),
    ),
  ];
  const to = (/** @type {Query} */ filter, /** @type {Figures} */ step, /** @type {Child} */ text) =>
    h("a", { href: runs(filter, step) }, text);
  const rows = table("Runs over time", steps.filter((step) => step.runs).toReversed(), [
    ["From", "main", nameOf],
    ["Runs", "number even", (step) => to({}, step, count(step.runs))],
    ["Failed", "number even", (step) => to({ status: "failed" }, step, count(failed(step)))],
    ["Median", "number even", (step) => to({ status: "done" }, step, latency(step.p50_seconds))],
    ["95% within", "number even", (step) => latency(step.p95_seconds)],
    [
      "Cost",
      "number even",
      (step) => [to({ sort: "cost" }, step, dollars(step.usd)), atMost(step.unreported_usd)],
    ],
  ]);
  return section(
    daily ? "By day, in UTC" : "Over time",
    h("div", { class: "plots" }, plots),
    h("details", { class: "fold" }, h("summary", {}, "Show these as a table"), rows),
  );
}

/** @param {Figures} step */
function failures(step) {
  return { value: failed(step), says: `${count(failed(step))} of ${plural(step.runs, "run")} failed` };
}

/** @param {Figures} step */
function times({ p50_seconds: median, p95_seconds: most }) {
  if (median === null || most === null) return { value: 0, says: "no run is done" };
  return {
    value: median,
    more: most - median,
    says: `median ${latency(median)}, 95% within ${latency(most)}`,
  };
}

/** @param {Figures} step */
function costs({ usd, unreported_usd }) {
  const more = Number(unreported_usd);
  return { value: Number(usd), more, says: dollars(usd) + (more ? ` + at most ${dollars(more)}` : "") };
}
