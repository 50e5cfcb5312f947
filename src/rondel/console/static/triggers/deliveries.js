// The outbox: deliveries that are still being tried, or have been given up.

import { call, path } from "../api.js";
import { h } from "../dom.js";
import { plural, time } from "../format.js";
import { link } from "../router.js";
import { button, segments, toast } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { status } from "../ui/parts.js";
import { paged } from "../ui/remote.js";
import { allClear, dotted, POLL_MS, whoseRow } from "./rows.js";

/**
 * @typedef {object} Delivery
 * @property {string} id
 * @property {string} run_id
 * @property {string} agent
 * @property {string} tenant
 * @property {string | null} user
 * @property {string} event
 * @property {string} target
 * @property {"pending" | "failed"} status
 * @property {number} failures
 * @property {string | null} error
 * @property {string} created_at
 * @property {string | null} next_try_at
 */

const VIEWS = [
  ["", "All"],
  ["failed", "Failed"],
  ["pending", "Pending"],
];

/** @type {Record<string, string>} */
const EVENTS = {
  "run.ended": "A run's outcome",
  "run.waiting": "A question or a sign-in",
  "approval.requested": "A request for approval",
};

/** @param {AbortSignal} signal */
export function deliveries(signal) {
  let shown = "";
  const resendButton = button("Send all again", resendAll, { icon: "retry" });
  const views = segments("Which deliveries", VIEWS, shown, choose);
  const tools = h("div", { class: "toolbar spread", hidden: true }, views, resendButton);
  const list = paged(signal, {
    everyMs: POLL_MS,
    source: () => ["v1/deliveries", { status: shown }],
    /** @param {Delivery[]} all */
    draw(all) {
      // Once shown they stay, so that the list does not move.
      tools.hidden &&= !all.length;
      resendButton.hidden = !all.length;
      if (all.length)
        return h("ul", { class: "card rows deliveries", "aria-label": "Deliveries" }, all.map(row));
      return allClear(
        shown
          ? `No delivery ${shown === "failed" ? "has failed" : "is pending"}.`
          : "Nothing is left to deliver.",
      );
    },
  });

  /** @param {string} chosen */
  function choose(chosen) {
    shown = chosen;
    list.reload();
  }

  async function resendAll() {
    const resend = (/** @type {string} */ dry_run) =>
      call("POST", "v1/deliveries/resend", { query: { status: shown, dry_run } });
    const these = plural(
      (await resend("true")).count,
      `${shown} delivery`.trim(),
      `${shown} deliveries`.trim(),
    );
    const act = async () => {
      toast(`${plural((await resend("")).count, "delivery", "deliveries")} will be sent again now.`);
      list.refresh();
    };
    const about = "Each goes now, under the same id as before, and has all its tries ahead of it.";
    ask(`Send ${these} again?`, { label: "Send them", act }, h("p", {}, about));
  }

  /** @param {Delivery} one */
  function row(one) {
    const resend = async () => {
      await call("POST", path`v1/deliveries/${one.id}/resend`);
      toast("It will be sent again now.");
      await list.refresh();
    };
    const failed = one.status === "failed";
    const what = h("a", { href: link("runs", one.run_id) }, EVENTS[one.event] ?? one.event);
    const about = [
      h(
        "p",
        { class: "byline" },
        h("span", {}, what, " to ", h("code", {}, one.target)),
        failed ? status("failed") : status("queued", one.next_try_at ? "Pending" : "Being sent"),
      ),
      one.error && h("p", {}, one.error),
      dotted(
        time(one.created_at),
        one.failures > 0 && plural(one.failures, "failed try", "failed tries"),
        one.next_try_at && ["next try ", time(one.next_try_at)],
      ),
      whoseRow(one, one.id),
    ];
    return h(
      "li",
      {},
      h("div", {}, about),
      (failed || one.next_try_at) && button("Send again", resend, { look: "small", icon: "retry" }),
    );
  }

  return [tools, list.element];
}
