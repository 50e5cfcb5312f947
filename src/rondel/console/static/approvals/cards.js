// The requests that one run is waiting for.

/** @import { Approval, Me } from "../types.js" */
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { inbox } from "./badge.js";
import { approvalCard } from "./card.js";

/** The decided ones too. @param {string} runId @param {AbortSignal} signal @returns {Promise<Approval[]>} */
export async function approvalsOf(runId, signal) {
  return (await get("v1/approvals", signal, { run_id: runId, status: "all", limit: "200" })).items;
}

/** @param {string} runId @param {Me} me @param {() => void} onDecided */
export function approvalCards(runId, me, onDecided) {
  const element = h("div", { class: "stack cards" });
  /** @type {Map<string, ReturnType<typeof approvalCard>>} */
  const cards = new Map();

  /**
   * The run's own list still holds those that are decided while others are open.
   * @param {AbortSignal} signal
   */
  async function load(signal) {
    const items = await approvalsOf(runId, signal);
    const known = cards.size;
    for (const approval of items.toReversed()) {
      cards.get(approval.id)?.update(approval);
      if (approval.status !== "open" || cards.has(approval.id)) continue;
      const card = approvalCard(approval, me, onDecided);
      cards.set(approval.id, card);
      element.append(card.element);
    }
    if (cards.size > known) inbox.dispatchEvent(new Event("change"));
    return items;
  }

  function clear() {
    if (element.contains(document.activeElement)) {
      /** @type {HTMLElement | null} */ (element.closest("[tabindex]"))?.focus({ preventScroll: true });
    }
    if (cards.size) inbox.dispatchEvent(new Event("change"));
    cards.clear();
    fill(element);
  }

  return { element, load, clear };
}
