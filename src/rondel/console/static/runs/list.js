// The list of runs. Its filters are kept in the address.

/** @import { Context, Me, Page, Run } from "../types.js" */
import { cost, tokens } from "../bill.js";
import { ACTIONS, askToChangeAll } from "../control/bulk.js";
import { pauses } from "../control/pauses.js";
import { h } from "../dom.js";
import { clipped, time, whose } from "../format.js";
import { ratingTag } from "../overview/feedback.js";
import { link, remember } from "../router.js";
import { latest, sleep } from "../timing.js";
import { button } from "../ui/controls.js";
import { empty, heading, table } from "../ui/parts.js";
import { paged } from "../ui/remote.js";
import { runFilters } from "./filters.js";
import { flags, statusOf } from "./state.js";

const TYPING_MS = 300;

/** @param {Context} context @returns {Page} */
export function runsPage(context) {
  const { me, signal } = context;
  const filters = runFilters(context, changed);

  const list = paged(signal, {
    everyMs: 5_000,
    source: () => ["v1/runs", filters.query()],
    /** @param {Run[]} runs @param {boolean} more */
    draw(runs, more) {
      if (runs.length) return runsTable(runs, me);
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
    offerActions();
    remember(link("runs", null, filters.chosen()));
    list.element.ariaBusy = "true";
    await sleep(TYPING_MS, mine);
    if (mine.aborted) return;
    list.element.ariaBusy = null;
    list.reload();
  }

  /** @param {keyof typeof ACTIONS} action */
  function changeAll(action) {
    const { sort, ...filter } = filters.query();
    const inWords = filters.inWords();
    // The API then retries only the failed ones, because the others were ended on purpose.
    if (action === "retry" && !filter.status) inWords.push(["Status", "Failed"]);
    return askToChangeAll(action, { filter, inWords, signal, onDone: list.refresh });
  }

  const retry = button("Retry these", () => changeAll("retry"), { icon: "retry" });
  const cancel = button("Cancel these", () => changeAll("cancel"), { icon: "close" });
  function offerActions() {
    const { status, unclaimed } = filters.chosen();
    const chosen = unclaimed ? "queued" : status;
    retry.hidden = Boolean(chosen) && !ACTIONS.retry.statuses.includes(chosen);
    cancel.hidden = Boolean(chosen) && !ACTIONS.cancel.statuses.includes(chosen);
  }
  offerActions();

  const isOperator = me.role === "admin" || me.role === "service";
  const paused = isOperator ? pauses(context, () => filters.chosen().tenant, list.refresh) : null;
  const top = heading(
    "Runs",
    "Each is one trip from a trigger to a committed outcome.",
    paused && [retry, cancel, paused.button],
  );
  return { element: h("div", { class: "page" }, top, paused?.banners, filters.element, list.element) };
}

/** @param {Run} run */
export function titleOf(run) {
  if (run.input === null) return "Erased message";
  return clipped(run.input.trim(), 140) || run.files?.[0]?.name || "Empty message";
}

/** @param {Run[]} runs @param {Me} me */
function runsTable(runs, me) {
  return table("Runs", runs, [
    [
      "Message",
      "main",
      (run) => [
        h("a", { class: "row-link", href: link("runs", run.id) }, titleOf(run)),
        flags(run),
        run.feedback.map((one) => one.rating === "down" && ratingTag(one, me)),
      ],
    ],
    ["Status", "plain", statusOf],
    ["Agent", "name", (run) => run.agent],
    ["From", "name", (run) => (run.user ? whose(run) : (run.trigger ?? whose(run)))],
    ["Passes", "number wide", (run) => run.usage.passes],
    ["Tokens", "number wide", (run) => tokens(run.bill)],
    ["Cost", "number plain", (run) => cost(run.bill)],
    ["Started", "number plain", (run) => time(run.created_at)],
  ]);
}
