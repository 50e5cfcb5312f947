// What model calls have cost, by day, agent and user.

/** @import { Child } from "../dom.js" */
/** @import { Bill, Context, Page, Tally } from "../types.js" */
import { get, withQuery } from "../api.js";
import { cost, priceOf, tokens, worstCase } from "../bill.js";
import { h } from "../dom.js";
import { count, percent, plural, whose } from "../format.js";
import { link, remember } from "../router.js";
import { dayName } from "../ui/bars.js";
import { segments } from "../ui/controls.js";
import { empty, facts, heading, notice, section, table } from "../ui/parts.js";
import { remote } from "../ui/remote.js";
import { dailyBars } from "./days.js";

/** @typedef {Bill & { usd: string, day: string, agent: string, user: string | null, tenant: string }} Row */

const PERIODS = ["7", "30", "90"].map((days) => [days, `${days} days`]);
const MOST_ROWS = 100;
const UNREPORTED =
  "No usage came back, as when a call is stopped or dropped. Spend caps count the worst case.";

/** @param {Context} context @returns {Page} */
export function spendPage({ me, params, signal }) {
  let days = PERIODS.some(([value]) => value === params.days) ? params.days : "30";

  /** @param {AbortSignal} signal @returns {Promise<Row[][]>} */
  function load(signal) {
    const read = async (/** @type {string} */ by) =>
      (await get(`${withQuery("v1/spend", { days })}&limit=${MOST_ROWS + 1}&by=${by}`, signal)).items;
    return Promise.all(["day", "agent&dearest_first=true", "user&by=tenant&dearest_first=true"].map(read));
  }

  /** @param {Row[][]} groups */
  function draw([byDay, byAgent, byUser]) {
    if (!byDay.length)
      return empty("spend", "Nothing spent", `No model was called in the last ${days} days.`);
    const [reported, unreported] = [sum(byDay, "reported"), sum(byDay, "unreported")];
    const unpriced = reported.unpriced + unreported.unpriced;
    const daily = breakdown("Day", byDay.toReversed(), (row) => dayName(row.day));
    return [
      facts("tiles", [
        ["Cost", priceOf(reported)],
        ["Model calls", count(reported.calls)],
        ["Tokens", tokens({ reported, unreported })],
        ["Cache hit rate", percent(reported.cached_tokens, reported.input_tokens)],
      ]),
      unreported.calls > 0 && notice("", `Not in these figures: ${worstCase(unreported)}. ${UNREPORTED}`),
      unpriced > 0 &&
        notice(
          "warn",
          `${plural(unpriced, "call")} went to a model without a price. The costs leave them out.`,
        ),
      section(
        "By day",
        dailyBars(byDay, Number(days)),
        h("details", { class: "fold" }, h("summary", {}, "Show the days as a table"), daily),
      ),
      section(
        "By agent",
        breakdown("Agent", dearest(byAgent), (row) =>
          h("a", { href: link("runs", null, { agent: row.agent }) }, row.agent),
        ),
      ),
      !me.user &&
        section(
          "By user",
          breakdown("User", dearest(byUser), user),
          byUser.length > MOST_ROWS && h("p", { class: "hint" }, `The dearest ${MOST_ROWS} users.`),
        ),
    ];
  }

  /** @param {string} chosen */
  function choose(chosen) {
    days = chosen;
    remember(link("spend", null, { days }));
    report.reload();
  }

  const report = remote(signal, { load, draw });
  const top = heading(
    "Spend",
    "What model calls have cost. Days are in UTC.",
    segments("Period", PERIODS, days, choose),
  );
  return { element: h("div", { class: "page" }, top, report.element) };
}

/** @param {Row[]} rows @param {keyof Bill} part @returns {Tally} */
function sum(rows, part) {
  const of = (/** @type {keyof Tally} */ name) => rows.reduce((all, row) => all + Number(row[part][name]), 0);
  return {
    calls: of("calls"),
    unpriced: of("unpriced"),
    input_tokens: of("input_tokens"),
    output_tokens: of("output_tokens"),
    cached_tokens: of("cached_tokens"),
    usd: `${of("usd")}`,
  };
}

/** @param {Row[]} rows */
const dearest = (rows) => rows.slice(0, MOST_ROWS);

/** @param {Row} row */
function user(row) {
  return row.user
    ? h("a", { href: link("runs", null, { user: row.user, tenant: row.tenant }) }, whose(row))
    : whose(row);
}

/** @param {string} title @param {Row[]} rows @param {(row: Row) => Child} name */
function breakdown(title, rows, name) {
  return table(`Spend by ${title.toLowerCase()}`, rows, [
    [title, "main", name],
    ["Cost", "number even", cost],
    ["Calls", "number even", (row) => count(row.reported.calls)],
    ["Tokens in", "number even", (row) => count(row.reported.input_tokens)],
    ["Tokens out", "number even", (row) => count(row.reported.output_tokens)],
    ["Cache hits", "number even", (row) => percent(row.reported.cached_tokens, row.reported.input_tokens)],
  ]);
}
