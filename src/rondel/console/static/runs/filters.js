// The filters of the list of runs. Their names in the address are the API's.

/** @import { Context } from "../types.js" */
import { h } from "../dom.js";
import { words } from "../format.js";
import { button, field, input, select } from "../ui/controls.js";
import { STATUSES } from "./state.js";

const FLAGS = [
  ...["injection", "identifier", "leak", "untrusted", "outcome_unknown", "cut_off", "degraded"],
  ...["ungrounded_citation", "tool_changed", "stale_memory", "context_dropped", "images_dropped"],
  ...["files_dropped", "silent"],
];
/** Each is `since`, a slash and `until`. */
const PERIODS = [
  ["/", "Any time"],
  ["1h/", "Last hour"],
  ["24h/", "Last 24 hours"],
  ["today/", "Today"],
  ["yesterday/today", "Yesterday"],
  ["7d/", "Last 7 days"],
  ["30d/", "Last 30 days"],
];
const RATINGS = [
  ["", "Any rating"],
  ["down", "Disliked"],
  ["up", "Liked"],
];
const ORDERS = [
  ["", "Newest first"],
  ["cost", "Costliest first"],
];
const UNCLAIMED = "unclaimed";
const MOMENT = new Intl.DateTimeFormat(undefined, {
  month: "short",
  day: "numeric",
  hour: "numeric",
  minute: "2-digit",
});

/** @param {Context} context @param {() => unknown} onChange */
export function runFilters({ me, agents, params }, onChange) {
  const isStaff = me.role !== "user";
  const period = `${params.since ?? ""}/${params.until ?? ""}`;
  const statuses = [["", "Any status"], ...STATUSES.map((one) => [one, words(one)])];
  if (isStaff) statuses.push([UNCLAIMED, "No worker can take it"]);
  const failures = [
    ["", "With or without"],
    ["*", "In any tool"],
  ];
  const controls = {
    q: input(params.q, { type: "search", maxlength: 200, placeholder: "Words in the message, or an id" }),
    status: among(statuses, params.unclaimed === "true" ? UNCLAIMED : params.status),
    agent: among([["", "Any agent"], ...agents.map(({ name }) => [name])], params.agent),
    period: among(PERIODS, period, spanOf(params.since, params.until)),
    rating: among(RATINGS, params.rating),
    flag: among([["", "With or without"], ...FLAGS.map((one) => [one, words(one)])], params.flag),
    tool_error: among(failures, params.tool_error, `In ${params.tool_error}`),
    user: input(params.user, { placeholder: "Anyone" }),
    tenant: input(params.tenant, { placeholder: "All" }),
    sort: among(ORDERS, params.sort),
  };

  /** For the address. @returns {Record<string, string>} */
  function chosen() {
    const pairs = Object.entries(controls).map(([name, { value }]) => [name, value.trim()]);
    const { period, status, ...rest } = Object.fromEntries(pairs);
    const [since, until] = period.split("/");
    return { ...rest, ...(status === UNCLAIMED ? { unclaimed: "true" } : { status }), since, until };
  }

  /** For the API, whose days are UTC's and not this person's. @returns {Record<string, string>} */
  function query() {
    const given = chosen();
    return { ...given, since: inOwnZone(given.since), until: inOwnZone(given.until) };
  }

  const isNarrowed = () => Object.values({ ...chosen(), sort: "" }).some(Boolean);

  /** The filters that are set, as they read on screen. @returns {[name: string, value: string][]} */
  function inWords() {
    const set = Object.values(controls).filter((one) => one !== controls.sort && !isUnset(one));
    return set.map((one) => [
      one.labels?.[0].textContent ?? "",
      one instanceof HTMLSelectElement ? one.selectedOptions[0].text : one.value.trim(),
    ]);
  }

  // On a phone they would fill the screen. Filters that a link has set are never out of sight.
  const toggle = button("More filters", unfold, { look: "narrow-only" });
  function unfold() {
    element.classList.remove("folded");
    toggle.remove();
    controls.status.focus();
  }
  const isFolded = Object.values(controls).every((one) => one === controls.q || isUnset(one));

  const element = h(
    "div",
    { class: `filters of-runs ${isFolded ? "folded" : ""}`, role: "search", oninput: onChange },
    field("Search", controls.q),
    isFolded && toggle,
    field("Status", controls.status),
    field("Agent", controls.agent),
    field("Period", controls.period),
    field("Rating", controls.rating),
    field("Flag", controls.flag),
    isStaff && field("Tool error", controls.tool_error),
    !me.user && field("User", controls.user),
    me.tenant === null && field("Tenant", controls.tenant),
    field("Order", controls.sort),
  );
  return { element, chosen, query, isNarrowed, inWords };
}

/** @param {HTMLInputElement | HTMLSelectElement} control */
function isUnset(control) {
  return control instanceof HTMLSelectElement ? control.selectedIndex === 0 : !control.value.trim();
}

/**
 * A link may name what is not among the options, and the list must not pass for one without that filter.
 * @param {string[][]} options @param {string | undefined} chosen @param {string} [label]
 */
function among(options, chosen, label = chosen) {
  const isKnown = !chosen || options.some(([value]) => value === chosen);
  return select(isKnown ? options : [...options, [chosen, label ?? chosen]], chosen);
}

/** @param {string | undefined} since @param {string | undefined} until */
function spanOf(since, until) {
  const [from, to] = [new Date(since ?? ""), new Date(until ?? "")];
  const [start, end] = [
    since && (+from ? MOMENT.format(from) : since),
    until && (+to ? MOMENT.format(to) : until),
  ];
  if (+from && +to && from <= to) return MOMENT.formatRange(from, to);
  return [start && `Since ${start}`, end && `Before ${end}`].filter(Boolean).join(", ");
}

/** @param {string} moment */
export function inOwnZone(moment) {
  const back = ["today", "yesterday"].indexOf(moment);
  if (back < 0) return moment;
  const now = new Date();
  return new Date(now.getFullYear(), now.getMonth(), now.getDate() - back).toISOString();
}
