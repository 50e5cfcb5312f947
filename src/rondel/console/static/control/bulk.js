// Cancelling and retrying the runs that match a filter. Only the runs that were counted are touched.

/** @import { Query } from "../types.js" */
import { call } from "../api.js";
import { h } from "../dom.js";
import { count, plural } from "../format.js";
import { link } from "../router.js";
import { toast } from "../ui/controls.js";
import { ask, dialog } from "../ui/dialog.js";
import { facts, notice } from "../ui/parts.js";

/** @typedef {{ count: number, matched: string[], changed: string[], skipped: Record<string, string> }} Result */

const MOST_SKIPPED = 20;

export const ACTIONS = {
  cancel: {
    statuses: ["queued", "running", "waiting"],
    verb: "Cancel",
    look: "danger solid",
    about: "Each ends now, without an answer. What their tools have already done stays done.",
    none: "No run to cancel: none that matches is queued, running or waiting.",
    done: (/** @type {number} */ runs) => `Cancelled ${plural(runs, "run")}.`,
  },
  retry: {
    statuses: ["failed", "stopped", "cancelled"],
    verb: "Retry",
    look: "primary",
    about:
      "Each goes on from where it ended, and repeats no finished tool call. Runs that were already retried or sent again, forks and erased runs are not counted.",
    none: "No run to retry. Those that were already retried or sent again are left out.",
    done: (/** @type {number} */ runs) => `Queued ${plural(runs, "retry", "retries")}.`,
  },
};

/**
 * @param {keyof typeof ACTIONS} action
 * @param {object} options
 * @param {Query} options.filter
 * @param {[name: string, value: string][]} options.inWords The filter, as the person chose it.
 * @param {AbortSignal} options.signal
 * @param {() => unknown} options.onDone
 */
export async function askToChangeAll(action, { filter, inWords, signal, onDone }) {
  const { verb, look, about, none, done } = ACTIONS[action];
  // `all` only allows an empty filter, which the dialog then points out.
  const [address, query] = [`v1/runs/${action}`, { ...filter, all: "true" }];
  /** @type {Result} */
  const found = await call("POST", address, { query, signal });
  if (!found.count) return toast(none);

  async function act() {
    /** @type {Result} */
    const { changed, skipped } = await call("POST", address, { query, body: { confirm: found.matched } });
    if (Object.keys(skipped).length) showSkipped(done(changed.length), Object.entries(skipped));
    else toast(done(changed.length));
    onDone();
  }

  const these = plural(found.matched.length, "run");
  ask(
    `${verb} ${these}?`,
    { label: `${verb} ${these}`, look, dismiss: "Go back", act },
    inWords.length
      ? facts("pairs", inWords)
      : notice("warn", "No filter is set, so this is for every agent and user."),
    found.count > found.matched.length &&
      notice("", `${count(found.count)} match. Do this again for the rest.`),
    h("p", {}, about),
  );
}

/** @param {string} title @param {[id: string, why: string][]} skipped */
function showSkipped(title, skipped) {
  const rows = skipped
    .slice(0, MOST_SKIPPED)
    .map(([id, why]) => h("li", {}, h("a", { href: link("runs", id) }, h("code", {}, id)), ` ${why}`));
  const lead = `Skipped ${plural(skipped.length, "run")}${skipped.length > MOST_SKIPPED ? ", among them" : ""}:`;
  dialog(title, h("div", { class: "stack" }, h("p", {}, lead), h("ul", { class: "stack" }, rows)));
}
