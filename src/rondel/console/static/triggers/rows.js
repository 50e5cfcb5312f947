// What the lists of the Triggers page share.

/** @import { Child } from "../dom.js" */
import { h } from "../dom.js";
import { whose } from "../format.js";
import { icon } from "../ui/icons.js";

export const POLL_MS = 5_000;

/** @param {string} text */
export function allClear(text) {
  return h("p", { class: "card all-clear" }, icon("check"), text);
}

/** A line of small print. @param {Child[]} parts */
export function dotted(...parts) {
  const given = parts.filter(Boolean).map((part, place) => [place > 0 && " · ", part]);
  return h("p", { class: "hint" }, given);
}

/** @param {{ agent: string, user: string | null, tenant: string }} row @param {string} id */
export function whoseRow(row, id) {
  return dotted(`Agent ${row.agent}`, h("bdi", {}, whose(row)), h("code", {}, id));
}
