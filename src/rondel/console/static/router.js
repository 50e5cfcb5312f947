// Addresses look like #/runs/ID?name=value.

/** @import { Query } from "./types.js" */
import { path, withQuery } from "./api.js";

const MOST_PLACES = 100;

/** The last address of each page's list. @type {Map<string, string>} */
const lists = new Map();
/** Where each part of a page stood when its address was left. @type {Map<string, unknown>} */
const places = new Map();
/** Those of the page on screen. @type {Set<{ name: string, read: () => unknown }>} */
const keepers = new Set();
let isReturning = false;
let isLeavingByBackLink = false;

export function current(address = location.hash) {
  const [, name = "", id = "", query = ""] = address.match(/^#\/([^/?]*)\/?([^?]*)\??(.*)$/s) ?? [];
  const decoded = new URLSearchParams(`v=${id}`).get("v") ?? "";
  return { name, id: decoded, params: Object.fromEntries(new URLSearchParams(query)) };
}

/** @param {string} name @param {string | null} [id] @param {Query} [params] */
export function link(name, id, params) {
  return withQuery(id ? path`#/${name}/${id}` : `#/${name}`, params);
}

/** Changes the address without leaving the page or adding to the history. @param {string} address */
export function remember(address) {
  history.replaceState(history.state, "", address);
}

/** A page's list with the filters that it last had, for a link back to it. @param {string} name */
export function listLink(name) {
  return lists.get(name) ?? link(name);
}

/**
 * Keeps a part's place whenever the address is left. The function that it returns gives that place, if the
 * person has come back to the address.
 * @template T
 * @param {AbortSignal} signal @param {string} name @param {() => T} read
 * @returns {() => T | undefined}
 */
export function keepPlace(signal, name, read) {
  const keeper = { name, read };
  keepers.add(keeper);
  signal.addEventListener("abort", () => keepers.delete(keeper));
  return () => (isReturning ? /** @type {T} */ (places.get(`${name} ${location.hash}`)) : undefined);
}

/** It is the first listener, so the page that is left is still on screen. @param {HashChangeEvent} event */
function moved({ oldURL }) {
  const left = new URL(oldURL).hash;
  if (!current(left).id) lists.set(current(left).name, left);
  for (const { name, read } of keepers) {
    places.delete(`${name} ${left}`);
    places.set(`${name} ${left}`, read());
  }
  for (const oldest of [...places.keys()].slice(0, -MOST_PLACES)) places.delete(oldest);
  // Only an entry that was on screen before has a state.
  isReturning = Boolean(history.state) || isLeavingByBackLink;
  isLeavingByBackLink = false;
  history.replaceState({ seen: true }, "");
}

/** They may hold a person's id or words, which are not for whoever signs in next. */
export function forgetPlaces() {
  lists.clear();
  places.clear();
}

history.scrollRestoration = "manual";
history.replaceState({ seen: true }, "");
addEventListener("hashchange", moved);
addEventListener("click", ({ target }) => {
  isLeavingByBackLink = target instanceof Element && Boolean(target.closest("a.back"));
});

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
