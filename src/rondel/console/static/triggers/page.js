// What wakes the agents, and what could not come in or go out.

/** @import { Context, Page } from "../types.js" */
import { get } from "../api.js";
import { h } from "../dom.js";
import { momentIn, time, words } from "../format.js";
import { link } from "../router.js";
import { icon } from "../ui/icons.js";
import { code, empty, facts, heading, section, tag } from "../ui/parts.js";
import { remote } from "../ui/remote.js";
import { allClear, deliveries } from "./deliveries.js";

/**
 * @typedef {object} Trigger
 * @property {string} name
 * @property {string} agent
 * @property {string} tenant
 * @property {string | null} schedule
 * @property {string | null} timezone
 * @property {string[]} next_ticks
 * @property {string | null} webhook
 * @property {string[] | null} events
 * @property {string | null} last_tick
 * @property {string | null} last_run
 */

/** @typedef {{ source: string, agent: string, at: string, error: string, text: string }} Rejected */

const POLL_MS = 10_000;

/** @param {Context} context @returns {Page} */
export function triggersPage({ me, signal }) {
  /** @template T @param {string} address @param {(items: T[]) => HTMLElement} draw */
  function listed(address, draw) {
    return remote(signal, {
      everyMs: POLL_MS,
      load: async (signal) => (await get(address, signal)).items,
      draw,
    }).element;
  }

  const element = h(
    "div",
    { class: "page" },
    heading("Triggers", "What wakes your agents, and what could not come in or go out."),
    listed("v1/triggers", triggers),
    section("Deliveries that have not arrived", deliveries(signal)),
    me.role === "admin" && section("Rejected", listed("v1/triggers/rejected", rejected)),
  );
  return { element };
}

/** @param {Trigger[]} all */
function triggers(all) {
  if (all.length) return h("div", { class: "tiled" }, all.map(trigger));
  const where = ["Add a schedule or a webhook under ", h("code", {}, "[triggers]"), " in rondel.toml."];
  return empty("triggers", "No triggers", where);
}

/** @param {Trigger} one */
function trigger(one) {
  const ticks = one.next_ticks.map((tick, at) =>
    h(
      "li",
      {},
      momentIn(tick, one.timezone ?? "UTC"),
      at === 0 && h("span", { class: "muted" }, " · ", time(tick)),
    ),
  );
  const last =
    one.last_run && one.last_tick
      ? h("a", { href: link("runs", one.last_run) }, time(one.last_tick))
      : "None yet";
  const kind = tag(one.webhook ? "Webhook" : "Schedule");
  return h(
    "div",
    { class: "card stack" },
    h(
      "div",
      { class: "trigger-head" },
      icon(one.webhook ? "triggers" : "clock"),
      h("h2", {}, one.name),
      kind,
    ),
    facts("pairs", [
      ["Agent", one.agent],
      ["Tenant", one.tenant !== "default" && one.tenant],
      ["Schedule", one.schedule && [h("code", {}, one.schedule), ` in ${one.timezone}`]],
      ["Next ticks", ticks.length > 0 && h("ul", {}, ticks)],
      ["Sender", one.webhook && words(one.webhook).replace("Github", "GitHub")],
      ["Address", one.webhook && h("code", {}, new URL(`hooks/${one.name}`, location.href).href)],
      ["Events", one.webhook && (one.events?.join(", ") ?? "All")],
      ["Last run", last],
    ]),
  );
}

/** @param {Rejected[]} all */
function rejected(all) {
  if (!all.length) return allClear("Every tick, event and inbox row became a run.");
  const rows = all.map((one) => {
    const about = h("p", { class: "hint" }, h("code", {}, one.source), ` for ${one.agent} · `, time(one.at));
    const text = one.text
      ? h("details", { class: "fold" }, h("summary", {}, "Show what came in"), code(one.text))
      : null;
    return h("li", {}, h("div", {}, h("p", {}, one.error), about, text));
  });
  return h("ul", { class: "card rows" }, rows);
}
