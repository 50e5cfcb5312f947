// The outbox: deliveries that are still being tried, or have been given up.

import { call, path } from "../api.js";
import { h } from "../dom.js";
import { plural, time } from "../format.js";
import { link } from "../router.js";
import { button, toast } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { status } from "../ui/parts.js";
import { paged } from "../ui/remote.js";

/**
 * @typedef {object} Delivery
 * @property {string} id
 * @property {string} run_id
 * @property {string} event
 * @property {string} target
 * @property {"pending" | "failed"} status
 * @property {number} failures
 * @property {string | null} error
 * @property {string} created_at
 * @property {string | null} next_try_at
 */

/** @param {string} text */
export function allClear(text) {
  return h("p", { class: "card all-clear" }, icon("check"), text);
}

/** @param {AbortSignal} signal */
export function deliveries(signal) {
  const list = paged(signal, {
    everyMs: 5_000,
    source: () => ["v1/deliveries", {}],
    /** @param {Delivery[]} all */
    draw: (all) =>
      all.length ? h("ul", { class: "card rows" }, all.map(row)) : allClear("Nothing is left to deliver."),
  });

  /** @param {Delivery} one */
  function row(one) {
    const resend = async () => {
      await call("POST", path`v1/deliveries/${one.id}/resend`);
      toast("It will be sent again now.");
      await list.refresh();
    };
    const failed = one.status === "failed";
    const what = h(
      "a",
      { href: link("runs", one.run_id) },
      one.event === "run.ended" ? "A run's outcome" : "A request for approval",
    );
    const tries = [
      one.failures > 0 && ` · ${plural(one.failures, "failed try", "failed tries")}`,
      one.next_try_at && [" · next ", time(one.next_try_at)],
    ];
    const about = [
      h(
        "p",
        { class: "byline" },
        h("code", {}, one.target),
        failed ? status("failed") : status("queued", "Pending"),
      ),
      one.error && h("p", {}, one.error.replace(`${one.target} `, "It ")),
      h("p", { class: "hint" }, what, " · ", time(one.created_at), tries),
    ];
    return h(
      "li",
      {},
      h("div", {}, about),
      (failed || one.next_try_at) && button("Send again", resend, { look: "small", icon: "retry" }),
    );
  }

  return list.element;
}
