// The list of runs. Its filters are kept in the address.

/** @import { Context, Page, Run } from "../types.js" */
import { cost, tokens } from "../bill.js";
import { h } from "../dom.js";
import { clipped, time, whose } from "../format.js";
import { link, remember } from "../router.js";
import { latest, sleep } from "../timing.js";
import { empty, heading, status, table } from "../ui/parts.js";
import { paged } from "../ui/remote.js";
import { runFilters } from "./filters.js";
import { flags } from "./state.js";

const TYPING_MS = 300;

/** @param {Context} context @returns {Page} */
export function runsPage(context) {
  const { signal } = context;
  const filters = runFilters(context, changed);

  const list = paged(signal, {
    everyMs: 5_000,
    source: () => ["v1/runs", filters.query()],
    /** @param {Run[]} runs @param {boolean} more */
    draw(runs, more) {
      if (runs.length) return runsTable(runs);
      if (more) return empty("runs", "Nothing among the newest runs", "Older ones are still to be searched.");
      if (!filters.isNarrowed()) {
        return empty(
          "runs",
          "No runs yet",
          "Every message, tick and webhook becomes a run, and appears here.",
        );
      }
      return empty("runs", "No run matches", "Try fewer words or filters, or a longer period.");
    },
  });

  const renew = latest(signal);
  async function changed() {
    const mine = renew();
    remember(link("runs", null, filters.chosen()));
    list.element.ariaBusy = "true";
    await sleep(TYPING_MS, mine);
    if (mine.aborted) return;
    list.element.ariaBusy = null;
    list.reload();
  }

  const top = heading("Runs", "Each is one trip from a trigger to a committed outcome.");
  return { element: h("div", { class: "page" }, top, filters.element, list.element) };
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
    ["Tokens", "number wide", (run) => tokens(run.bill)],
    ["Cost", "number plain", (run) => cost(run.bill)],
    ["Started", "number plain", (run) => time(run.created_at)],
  ]);
}
