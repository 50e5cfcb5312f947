// Pausing and resuming agents, and which of them are paused now.

/** @import { Agent, Context } from "../types.js" */
import { call, get, path } from "../api.js";
import { fill, h } from "../dom.js";
import { moment } from "../format.js";
import { link } from "../router.js";
import { every, latest } from "../timing.js";
import { button, form, toast } from "../ui/controls.js";
import { ask, dialog } from "../ui/dialog.js";
import { notice, status } from "../ui/parts.js";

/** @typedef {{ agent: string, tenant: string | null, since: string }} Pause A null tenant is all of them. */

const POLL_MS = 5_000;
const NAMES = new Intl.ListFormat("en");

/**
 * A banner for each pause in force, and the button that makes one.
 * @param {Context} context
 * @param {() => string} chosenTenant The page's filter, which only an admin of all tenants has.
 * @param {() => unknown} onChange
 */
export function pauses({ me, agents, signal }, chosenTenant, onChange) {
  const banners = h("div", { class: "stack warnings", role: "status" });
  const renew = latest(signal);
  let shown = "[]";

  /** @returns {Promise<Pause[]>} */
  async function refresh() {
    const { items } = await get("v1/pauses", renew());
    if (JSON.stringify(items) !== shown) fill(banners, items.map(banner));
    shown = JSON.stringify(items);
    return items;
  }

  /** @param {"pause" | "resume"} action @param {string} agent @param {string | null} tenant */
  async function send(action, agent, tenant) {
    const query = { tenant: me.tenant === null ? tenant : null };
    const answer = await call("POST", path`v1/agents/${agent}/${action}`, { query });
    refresh().catch(() => {});
    onChange();
    return answer;
  }

  /** @param {Pause} pause */
  function banner(pause) {
    const { agent, tenant, since } = pause;
    const mayResume = me.tenant === null || tenant !== null;
    const queued = link("runs", null, {
      // The runs of those that bring it in wait too, under their own agent's name.
      agent: callersOf(agent, agents).length ? null : agent,
      status: "queued",
      tenant: me.tenant === null ? tenant : null,
    });
    const element = notice(
      "warn",
      h("strong", {}, `${agent} is paused`),
      ` for ${whom(tenant)}, since `,
      moment(since),
      ". ",
      h("a", { href: queued }, "Its runs wait in the queue"),
      mayResume ? "." : ". Only an admin of all tenants can resume it.",
    );
    if (mayResume)
      element.append(
        named(
          button("Resume", () => askToResume(pause), { look: "small" }),
          `${agent} for ${whom(tenant)}`,
        ),
      );
    return element;
  }

  /** @param {Pause} pause */
  function askToResume({ agent, tenant }) {
    const act = async () => {
      const { paused } = await send("resume", agent, tenant);
      if (!paused) toast(`${agent} is resumed for ${whom(tenant)}.`);
      else if (tenant) toast(`${agent} is still paused for all tenants.`);
      else toast(`${agent} is resumed, except for the tenants that have a pause of their own.`);
    };
    const about = "Its runs go on from where they stopped. Cancel any that should not, before you resume it.";
    ask(
      `Resume ${agent} for ${whom(tenant)}?`,
      { label: "Resume", dismiss: "Go back", act },
      h("p", {}, about),
    );
  }

  async function choose() {
    const tenant = me.tenant ?? (chosenTenant() || null);
    /** @type {[{ items: Pause[] }, { items: Agent[] }]} */
    const [{ items: inForce }, { items: all }] = await Promise.all([
      get("v1/pauses", signal),
      get("v1/agents", signal, { sub_agents: "true" }),
    ]);

    /** @param {Agent} of */
    function row({ name: agent, brings_in: below }) {
      const pause = async () => {
        await send("pause", agent, tenant);
        element.close();
        toast(`${agent} is paused for ${whom(tenant)}.`);
      };
      const isPaused = inForce.some((one) => one.agent === agent && [null, tenant].includes(one.tenant));
      const control = isPaused
        ? status("paused")
        : named(button("Pause", null, { look: "small danger" }), agent);
      const above = callersOf(agent, all);
      const effects = [
        below.length > 0 && `Also stops ${NAMES.format(below)}, but only in its runs.`,
        above.length > 0 && `Runs of ${NAMES.format(above)} wait when they reach it.`,
      ];
      const words = h(
        "div",
        {},
        agent,
        effects.map((one) => one && h("p", { class: "hint" }, one)),
      );
      // A form keeps a failure in view. A toast would lie behind the dialog.
      return h("li", {}, form("", pause, words, control));
    }

    const about = `It stops for ${whom(tenant)}, on every worker. A call that is under way finishes, and no other starts. New messages queue.`;
    const rows = all.map(row);
    const element = dialog(
      "Pause an agent",
      h("div", { class: "stack" }, h("p", {}, about), h("ul", { class: "card agents" }, rows)),
    );
  }

  refresh().catch(() => {});
  every(POLL_MS, signal, refresh);
  return { banners, button: button("Pause an agent", choose, { icon: "pause" }) };
}

/** Those that can bring an agent in. @param {string} agent @param {Agent[]} among */
const callersOf = (agent, among) =>
  among.filter((one) => one.brings_in.includes(agent)).map(({ name }) => name);

/** @param {string | null} tenant */
const whom = (tenant) => (tenant === null ? "all tenants" : `the tenant ${tenant}`);

/** So that a screen reader can tell one row's button from the next. @param {HTMLElement} control @param {string} what */
function named(control, what) {
  control.ariaLabel = `${control.textContent} ${what}`;
  return control;
}
