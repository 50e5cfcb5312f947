// Pausing and resuming agents, and which of them are paused now.

/** @import { Context } from "../types.js" */
import { call, get, path } from "../api.js";
import { fill, h } from "../dom.js";
import { moment } from "../format.js";
import { link } from "../router.js";
import { every, latest } from "../timing.js";
import { button, toast } from "../ui/controls.js";
import { ask, dialog } from "../ui/dialog.js";
import { notice, status } from "../ui/parts.js";

/** @typedef {{ agent: string, tenant: string | null, since: string }} Pause A null tenant is all of them. */

const POLL_MS = 5_000;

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
      agent,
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
          agent,
        ),
      );
    return element;
  }

  /** @param {Pause} pause */
  function askToResume({ agent, tenant }) {
    const act = async () => {
      const { paused } = await send("resume", agent, tenant);
      toast(
        paused && tenant
          ? `${agent} is still paused for all tenants.`
          : `${agent} is resumed for ${whom(tenant)}.`,
      );
    };
    const about = "Its runs go on from where they stopped. Cancel any that should not, before you resume it.";
    ask(`Resume ${agent} for ${whom(tenant)}?`, { label: "Resume", act }, h("p", {}, about));
  }

  async function choose() {
    const tenant = me.tenant ?? (chosenTenant() || null);
    /** @type {Pause[]} */
    const inForce = (await get("v1/pauses", signal)).items;

    /** @param {string} agent */
    function row(agent) {
      const pause = async () => {
        await send("pause", agent, tenant);
        element.close();
        toast(`${agent} is paused for ${whom(tenant)}.`);
      };
      const isPaused = inForce.some((one) => one.agent === agent && [null, tenant].includes(one.tenant));
      const control = isPaused
        ? status("paused")
        : named(button("Pause", pause, { look: "small danger" }), agent);
      return h("li", {}, h("span", {}, agent), control);
    }

    const about = `It stops for ${whom(tenant)}, on every worker. A call that is under way finishes, and no other starts. New messages queue.`;
    const rows = agents.map(({ name }) => row(name));
    const element = dialog(
      "Pause an agent",
      h("div", { class: "stack" }, h("p", {}, about), h("ul", { class: "card agents" }, rows)),
    );
  }

  refresh().catch(() => {});
  every(POLL_MS, signal, refresh);
  return { banners, button: button("Pause an agent", choose, { icon: "pause" }) };
}

/** @param {string | null} tenant */
const whom = (tenant) => (tenant === null ? "all tenants" : `the tenant ${tenant}`);

/** So that a screen reader can tell one row's button from the next. @param {HTMLElement} control @param {string} agent */
function named(control, agent) {
  control.ariaLabel = `${control.textContent} ${agent}`;
  return control;
}
