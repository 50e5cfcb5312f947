// How the runs of a period went. Each figure is a link to the runs that it counts.

/** @import { Context, Page, Query } from "../types.js" */
/** @import { Figures, Overview } from "./types.js" */
import { get } from "../api.js";
import { atMost } from "../bill.js";
import { askToChangeAll } from "../control/bulk.js";
import { pauses } from "../control/pauses.js";
import { h } from "../dom.js";
import { count, dollars, moment, plural, time } from "../format.js";
import { link, remember } from "../router.js";
import { inOwnZone } from "../runs/filters.js";
import { button, input, segments, select } from "../ui/controls.js";
import { empty, heading, notice } from "../ui/parts.js";
import { remote } from "../ui/remote.js";
import { latency, overTime } from "./over-time.js";
import { costliest, disliked, failingTools } from "./worst.js";

const PERIODS = [
  ["1", "Hour"],
  ["24", "Day"],
  ["168", "Week"],
  ["720", "Month"],
];
const REFRESH_MS = 15_000;
const UNPRICED = "Some calls went to a model without a price. The costs leave them out.";

/** @param {Context} context @returns {Page} */
export function overviewPage(context) {
  const { me, agents, params, signal } = context;
  let hours = PERIODS.some(([value]) => value === params.hours) ? params.hours : "24";
  const names = [...new Set([...agents.map(({ name }) => name), params.agent].filter(Boolean))];
  const choices = [["", "All agents"], ...names.map((name) => [name])];
  const agent = select(choices, params.agent, { "aria-label": "Agent", onchange: changed });
  const tenant = input(params.tenant, {
    "aria-label": "Tenant",
    placeholder: "All tenants",
    onchange: changed,
  });
  const whose = () => ({ agent: agent.value, tenant: tenant.value.trim() });

  function changed() {
    remember(link("overview", null, { hours, ...whose() }));
    report.reload();
  }

  /** @param {Overview} found */
  function draw(found) {
    /** @type {import("./types.js").RunsLink} */
    const runs = (filter, { since, until } = found) =>
      link("runs", null, { ...whose(), since, until, ...filter });
    const stuck = found.unclaimed.map((one) => unclaimed(one, whose()));
    const warnings = h("div", { class: "stack warnings" }, stuck);
    if (!found.runs) return [warnings, empty("overview", "No runs", `None since ${moment(found.since)}.`)];
    return [
      warnings,
      tiles(found, runs),
      found.has_unpriced_calls && notice("warn", UNPRICED),
      overTime(found, runs),
      h("div", { class: "halves" }, failingTools(found, runs), disliked(found, runs)),
      costliest(found, runs),
    ];
  }

  const report = remote(signal, {
    load: (signal) => get("v1/overview", signal, { hours, ...whose() }),
    draw,
    everyMs: REFRESH_MS,
  });
  const period = segments("Period", PERIODS, hours, (chosen) => {
    hours = chosen;
    changed();
  });
  const top = heading(
    "Overview",
    "Each figure leads to its runs.",
    agent,
    me.tenant === null && tenant,
    period,
  );

  function retryYesterday() {
    const { agent, tenant } = whose();
    const filter = {
      agent,
      tenant,
      status: "failed",
      since: inOwnZone("yesterday"),
      until: inOwnZone("today"),
    };
    /** @type {[string, string][]} */
    const named = [
      ["Status", "Failed"],
      ["Period", "Yesterday"],
      ["Agent", agent],
      ["Tenant", tenant],
    ];
    const inWords = named.filter(([, value]) => value);
    return askToChangeAll("retry", { filter, inWords, signal, onDone: report.refresh });
  }

  const paused = pauses(context, () => whose().tenant, report.refresh);
  const retry = button("Retry yesterday's failures", retryYesterday, { icon: "retry" });
  const actions = h("div", { class: "toolbar" }, paused.button, retry);
  return { element: h("div", { class: "page overview" }, top, actions, paused.banners, report.element) };
}

/** @param {Overview["unclaimed"][number]} stuck @param {Query} whose */
function unclaimed({ agent, runs, oldest, why }, whose) {
  const href = link("runs", null, { ...whose, agent, unclaimed: "true" });
  const them = h("a", { href }, `${plural(runs, "run")} of ${agent}`);
  return notice("danger", "No worker can take ", them, ". The first fell due ", time(oldest), ". ", why);
}

/** @param {Figures} all @param {import("./types.js").RunsLink} runs */
function tiles(all, runs) {
  const { done = 0, failed = 0, stopped = 0 } = all.statuses;
  const to = (/** @type {Query} */ filter, /** @type {string} */ text) =>
    h("a", { href: runs(filter) }, text);
  const share = `${Number(((100 * failed) / all.runs).toPrecision(2))}% of all`;
  return h(
    "dl",
    { class: "tiles" },
    tile("Runs", to({}, count(all.runs)), to({ status: "done" }, `${count(done)} done`)),
    tile("Failed", to({ status: "failed" }, count(failed)), [
      share,
      stopped > 0 && [" · ", to({ status: "stopped" }, `${count(stopped)} stopped`)],
    ]),
    tile(
      "Median time at work",
      to({ status: "done" }, latency(all.p50_seconds)),
      all.p95_seconds !== null && `95% within ${latency(all.p95_seconds)}`,
    ),
    tile(
      "Cost",
      to({ sort: "cost" }, dollars(all.usd)),
      atMost(all.unreported_usd) || `${dollars(Number(all.usd) / all.runs)} a run`,
    ),
  );
}

/** @param {string} name @param {HTMLElement} figure @param {import("../dom.js").Child} note */
function tile(name, figure, note) {
  return h(
    "div",
    {},
    h("dt", {}, name),
    h("dd", { class: "figure" }, figure),
    h("dd", { class: "note" }, note),
  );
}
