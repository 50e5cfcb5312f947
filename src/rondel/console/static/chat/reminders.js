// The reminders that are still to come on a thread, each with a way to cancel it.

/** @import { Place } from "./conversation.js" */
import { call, get, hasStatus, path } from "../api.js";
import { fill, h } from "../dom.js";
import { clipped, momentIn, plural } from "../format.js";
import { button } from "../ui/controls.js";

/** @typedef {{ id: string, user: string | null, tenant: string, input: string, next_at: string, cron: string | null, timezone: string }} Reminder */

const MOST = "100";
const SHOWN_CHARS = 200;

/** @param {Place} place @param {AbortSignal} signal */
export function reminders(place, signal) {
  const [summary, list] = [h("summary", { class: "hint" }), h("ul", { "aria-label": "Reminders" })];
  const element = h("details", { class: "reminders", hidden: true }, summary, list);
  let shown = "";

  /** @param {Reminder} reminder */
  function entry({ id, tenant, input, next_at, cron, timezone }) {
    const text = clipped(input, SHOWN_CHARS);
    const cancel = async () => {
      await call("DELETE", path`v1/schedules/${id}`, { query: { tenant } }).catch((error) => {
        if (!hasStatus(error, 404)) throw error;
      });
      summary.focus();
      await refresh();
    };
    const when = momentIn(next_at, timezone) + (cron ? `, and then by "${cron}"` : "");
    return h(
      "li",
      {},
      h("div", {}, h("p", { class: "verbatim", dir: "auto" }, text), h("p", { class: "hint" }, when)),
      button(`Cancel the reminder: ${text}`, cancel, { look: "quiet bare small", icon: "close" }),
    );
  }

  async function refresh() {
    if (!place.thread) return;
    /** @type {{ items: Reminder[] }} */
    const { items } = await get("v1/schedules", signal, { ...place, limit: MOST });
    // With no user in the query, staff are given the reminders of everyone with a thread of this name.
    const own = items.filter(
      ({ user, tenant }) => user === place.user && tenant === (place.tenant ?? "default"),
    );
    // Drawing it again would drop the keyboard's focus.
    if (shown === JSON.stringify(own)) return;
    shown = JSON.stringify(own);
    fill(summary, `${plural(own.length, "reminder")} to come`);
    fill(list, own.map(entry));
    element.hidden = !own.length;
  }

  return { element, refresh };
}
