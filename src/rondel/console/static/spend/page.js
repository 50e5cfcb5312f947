// What model calls have cost, by day, agent and user.

/** @import { Child } from "../dom.js" */
/** @import { Context, Page } from "../types.js" */
import { get, withQuery } from "../api.js";
import { h } from "../dom.js";
import { count, dollars, percent, plural, whose } from "../format.js";
import { link, remember } from "../router.js";
import { segments } from "../ui/controls.js";
import { empty, facts, heading, notice, section, table } from "../ui/parts.js";
import { remote } from "../ui/remote.js";
import { bars, dayName } from "./bars.js";

/**
 * @typedef {Record<"calls" | "unpriced" | "input_tokens" | "output_tokens" | "cached_tokens" | "usd", number>} Sums
 */
/** @typedef {Sums & { day: string, agent: string, user: string | null, tenant: string }} Row */

const PERIODS = ["7", "30", "90"].map((days) => [days, `${days} days`]);
const MOST_ROWS = 100;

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
    const sum = (/** @type {keyof Sums} */ name) =>
      byDay.reduce((total, row) => total + Number(row[name]), 0);
    const unpriced = `${plural(sum("unpriced"), "call")} went to a model without a price. The costs leave them out.`;
    const daily = breakdown("Day", byDay.toReversed(), (row) => dayName(row.day));
    return [
      facts("tiles", [
        ["Cost", cost({ usd: sum("usd"), calls: sum("calls"), unpriced: sum("unpriced") })],
        ["Model calls", count(sum("calls"))],
        ["Tokens", count(sum("input_tokens") + sum("output_tokens"))],
        ["Cache hit rate", percent(sum("cached_tokens"), sum("input_tokens"))],
      ]),
      sum("unpriced") > 0 && notice("warn", unpriced),
      section(
        "By day",
        bars(byDay, Number(days)),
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

/** Unknown is not zero. @param {Pick<Sums, "usd" | "calls" | "unpriced">} row */
const cost = ({ usd, calls, unpriced }) => dollars(calls && unpriced === calls ? null : usd);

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
    ["Calls", "number even", (row) => count(row.calls)],
    ["Tokens in", "number even", (row) => count(row.input_tokens)],
    ["Tokens out", "number even", (row) => count(row.output_tokens)],
    ["Cache hits", "number even", (row) => percent(row.cached_tokens, row.input_tokens)],
  ]);
}
