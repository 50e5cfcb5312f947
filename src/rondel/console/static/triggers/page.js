// What wakes the agents, and what could not come in or go out.

/** @import { Context, Page } from "../types.js" */
import { get } from "../api.js";
import { h } from "../dom.js";
import { momentIn, time, words } from "../format.js";
import { link } from "../router.js";
import { icon } from "../ui/icons.js";
import { empty, facts, heading, section, tag } from "../ui/parts.js";
import { remote } from "../ui/remote.js";
import { deliveries } from "./deliveries.js";
import { POLL_MS } from "./rows.js";
import { refused, rejected } from "./turned-away.js";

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

/** @param {Context} context @returns {Page} */
export function triggersPage({ me, signal }) {
  const cards = remote(signal, {
    everyMs: POLL_MS,
    load: async (signal) => (await get("v1/triggers", signal)).items,
    draw: triggers,
  });
  const element = h(
    "div",
    { class: "page" },
    heading("Triggers", "What wakes your agents, and what could not come in or go out."),
    cards.element,
    section("Refused requests", refused(signal)),
    section("Deliveries that have not arrived", deliveries(signal)),
    me.role === "admin" && section("Rejected", rejected(signal)),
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
