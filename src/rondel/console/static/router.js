// Addresses look like #/runs/ID?name=value.

/** @import { Query } from "./types.js" */
import { path, withQuery } from "./api.js";

export function current() {
  const [, name = "", id = "", query = ""] = location.hash.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)$/s) ?? [];
  const decoded = new URLSearchParams(`v=${id}`).get("v") ?? "";
  return { name, id: decoded, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} name @param {string | null} [id] @param {Query} [params] */
export function link(name, id, params) {
  return withQuery(id ? path`#/${name}/${id}` : `#/${name}`, params);
}

/** Changes the address without leaving the page or adding to the history. @param {string} address */
export function remember(address) {
  history.replaceState(null, "", address);
}

/** The default tenant is left out. @param {{ user: string | null, tenant: string | null }} who */
export function person({ user, tenant }) {
  return { user, tenant: tenant === "default" ? null : tenant };
}

/** @param {{ thread: string, agent: string, user: string | null, tenant: string | null }} of */
export function threadLink(of) {
  return link("chat", of.thread, { agent: of.agent, ...person(of) });
}

/** @param {string} title */
export function setTitle(title) {
  document.title = `${title} · Rondel`;
}
