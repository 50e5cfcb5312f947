// Choosing whom a page is about, for those who may act for others.

/** @import { Me } from "../types.js" */
import { get } from "../api.js";
import { fill, h, newId } from "../dom.js";
import { field, input } from "./controls.js";

/**
 * Recent users are suggested.
 * @param {Me} me
 * @param {{ user?: string | null, tenant?: string | null }} chosen
 */
export function personFields(me, chosen, { required = false } = {}) {
  const suggestions = h("datalist", { id: newId() });
  const user = input(chosen.user, { list: suggestions.id, required, placeholder: required ? "" : "No user" });
  const tenant = input(chosen.tenant, { placeholder: "default" });
  const suggest = async () => {
    /** @type {{ items: { user: string | null }[] }} */
    const { items } = await get("v1/threads").catch(() => ({ items: [] }));
    const users = [...new Set(items.map((thread) => thread.user))];
    fill(
      suggestions,
      users.map((value) => value && h("option", { value })),
    );
  };
  user.addEventListener("focus", suggest, { once: true });
  return {
    fields: [field("User", user), suggestions, me.tenant === null && field("Tenant", tenant)],
    read: () => ({ user: user.value.trim() || null, tenant: tenant.value.trim() || null }),
  };
}
