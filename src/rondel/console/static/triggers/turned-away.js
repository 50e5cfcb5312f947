// What came in and became no run: requests that were refused unread, and events that were read and rejected.

import { h } from "../dom.js";
import { plural, time } from "../format.js";
import { code, tag } from "../ui/parts.js";
import { paged } from "../ui/remote.js";
import { allClear, dotted, POLL_MS, whoseRow } from "./rows.js";

/**
 * @typedef {{ source: string, agent: string, tenant: string, error: string }} TurnedAway
 * @typedef {TurnedAway & { count: number, first_at: string, last_at: string }} Refused
 * @typedef {TurnedAway & { id: string | number, user: string | null, at: string, text: string }} Rejected
 */

/** @param {AbortSignal} signal */
export function refused(signal) {
  /** @param {Refused} one */
  function row(one) {
    const about = [
      h(
        "p",
        { class: "byline" },
        h("code", {}, one.source),
        tag(`${plural(one.count, "request")} refused`, "warn"),
      ),
      h("p", {}, one.error),
      dotted(
        `Agent ${one.agent}`,
        one.tenant !== "default" && `tenant ${one.tenant}`,
        one.count > 1 && ["first ", time(one.first_at)],
        ["last refused ", time(one.last_at)],
      ),
    ];
    return h("li", {}, h("div", {}, about));
  }

  return paged(signal, {
    everyMs: POLL_MS,
    source: () => ["v1/triggers/refused", {}],
    /** @param {Refused[]} all */
    draw: (all) =>
      all.length
        ? h("ul", { class: "card rows", "aria-label": "Refused requests" }, all.map(row))
        : allClear("No webhook or channel has refused a request in the last 7 days."),
  }).element;
}

/** @param {AbortSignal} signal */
export function rejected(signal) {
  /** @param {Rejected} one */
  function row(one) {
    const about = [
      h("p", { class: "byline" }, h("code", {}, one.source), h("span", { class: "hint" }, time(one.at))),
      h("p", {}, one.error),
      whoseRow(one, one.source === "inbox" ? `row ${one.id}` : `${one.id}`),
      one.text && h("details", { class: "fold" }, h("summary", {}, "Show what came in"), code(one.text)),
    ];
    return h("li", {}, h("div", {}, about));
  }

  return paged(signal, {
    everyMs: POLL_MS,
    source: () => ["v1/triggers/rejected", {}],
    /** @param {Rejected[]} all */
    draw: (all) =>
      all.length
        ? h("ul", { class: "card rows", "aria-label": "Rejected" }, all.map(row))
        : allClear("No tick, signed event or inbox row has been rejected."),
  }).element;
}
