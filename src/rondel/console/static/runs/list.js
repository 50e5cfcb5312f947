// The list of runs. Its filters are kept in the address.

/** @import { Context, Page, Run } from "../types.js" */
import { h } from "../dom.js";
import { clipped, count, dollars, time, whose, words } from "../format.js";
import { link, remember } from "../router.js";
import { latest, sleep } from "../timing.js";
import { field, input, select } from "../ui/controls.js";
import { empty, heading, status, table } from "../ui/parts.js";
import { paged } from "../ui/remote.js";
import { flags, STATUSES } from "./state.js";

const TYPING_MS = 300;
const PERIODS = [
  ["", "Any time"],
  ["1", "Last hour"],
  ["24", "Last 24 hours"],
  ["168", "Last 7 days"],
  ["720", "Last 30 days"],
];

/** @param {Context} context @returns {Page} */
export function runsPage({ me, agents, params, signal }) {
  const names = [...new Set([...agents.map(({ name }) => name), params.agent].filter(Boolean))];
  const controls = {
    q: input(params.q, { type: "search", maxlength: 200, placeholder: "Words in the message" }),
    status: select([["", "Any status"], ...STATUSES.map((one) => [one, words(one)])], params.status),
    agent: select([["", "Any agent"], ...names.map((name) => [name])], params.agent),
    user: input(params.user, { placeholder: "Anyone" }),
    tenant: input(params.tenant, { placeholder: "All" }),
    hours: select(PERIODS, params.hours),
  };
  const chosen = () => Object.fromEntries(Object.entries(controls).map(([name, { value }]) => [name, value]));

  const list = paged(signal, {
    everyMs: 5_000,
    source() {
      const { hours, ...query } = chosen();
      const since = hours && new Date(Date.now() - Number(hours) * 3_600_000).toISOString();
      return ["v1/runs", { ...query, since }];
    },
    /** @param {Run[]} runs @param {boolean} more */
    draw(runs, more) {
      if (runs.length) return runsTable(runs);
      if (more) return empty("runs", "Nothing among the newest runs", "Older ones are still to be searched.");
      if (!Object.values(chosen()).some(Boolean)) {
        return empty(
          "runs",
          "No runs yet",
          "Every message, tick and webhook becomes a run, and appears here.",
        );
      }
      return empty("runs", "No run matches", "Try fewer words, or a longer period.");
    },
  });

  const renew = latest(signal);
  async function changed() {
    const mine = renew();
    remember(link("runs", null, chosen()));
    list.element.ariaBusy = "true";
    await sleep(TYPING_MS, mine);
    if (mine.aborted) return;
    list.element.ariaBusy = null;
    list.reload();
  }

  const filters = h(
    "div",
    { class: "filters", role: "search", oninput: changed },
    field("Search", controls.q),
    field("Status", controls.status),
    field("Agent", controls.agent),
    !me.user && field("User", controls.user),
    me.tenant === null && field("Tenant", controls.tenant),
    field("Period", controls.hours),
  );
  const top = heading("Runs", "Each is one trip from a trigger to a committed outcome.");
  return { element: h("div", { class: "page" }, top, filters, list.element) };
}

/** @param {Run} run */
export function titleOf(run) {
  if (run.input === null) return "Erased message";
  return clipped(run.input.trim(), 140) || run.files?.[0]?.name || "Empty message";
}

/** @param {Run[]} runs */
function runsTable(runs) {
  return table("Runs", runs, [
    [
      "Message",
      "main",
      (run) => [h("a", { class: "row-link", href: link("runs", run.id) }, titleOf(run)), flags(run)],
    ],
    ["Status", "plain", (run) => status(run.status)],
    ["Agent", "name", (run) => run.agent],
    ["From", "name", (run) => (run.user ? whose(run) : (run.trigger ?? whose(run)))],
    ["Passes", "number wide", (run) => run.usage.passes],
    ["Tokens", "number wide", (run) => count(run.usage.input_tokens + run.usage.output_tokens)],
    ["Cost", "number plain", (run) => dollars(run.usage.usd)],
    ["Started", "number plain", (run) => time(run.created_at)],
  ]);
}
