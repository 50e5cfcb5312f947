// How many requests wait for this person, shown beside the page's name.

/** @import { Me } from "../types.js" */
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { every } from "../timing.js";

const MOST = 20;

/** It fires "change" when a request is known to have been made or decided. */
export const inbox = new EventTarget();

/** @param {Me} me @param {AbortSignal} signal */
export function approvalsBadge(me, signal) {
  const element = h("span", { class: "badge" });
  const approver = { admin: null, service: "user", user: "user", approver: "staff" }[me.role];

  async function update() {
    const { items, next } = await get("v1/approvals", signal, { approver, limit: `${MOST}` });
    fill(element, items.length > 0 && [items.length, next && "+", h("span", { class: "unseen" }, " open")]);
  }

  const quietly = () => update().catch(() => {});
  inbox.addEventListener("change", quietly, { signal });
  every(15_000, signal, update);
  quietly();
  return element;
}
