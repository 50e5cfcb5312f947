// The chat: the threads beside one conversation.

/** @import { Agent, Context, Page, Visit } from "../types.js" */
/** @import { Place } from "./conversation.js" */
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { time, whose } from "../format.js";
import { threadLink } from "../router.js";
import { every, latest } from "../timing.js";
import { button, field, select } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { empty, status } from "../ui/parts.js";
import { personFields } from "../ui/people.js";
import { paged } from "../ui/remote.js";
import { conversation } from "./conversation.js";

/** @typedef {Place & { title: string, updated_at: string, status: string, paused: boolean }} Thread */

const POLL_MS = 15_000;
const WORTH_SHOWING = ["running", "paused", "waiting", "failed"];

/** @param {Context} context @returns {Page} */
export function chatPage(context) {
  const { me, agents, signal } = context;
  const [title, stage] = [h("div", { class: "chat-title" }), h("div", { class: "stage" })];
  const renew = latest(signal);
  let place = placeOf(context);

  const threads = paged(signal, {
    everyMs: POLL_MS,
    source: () => ["v1/threads", {}],
    /** @param {Thread[]} found */
    draw(found) {
      if (found.length) return h("ul", { class: "entries" }, found.map(entry));
      return h("p", { class: "hint threads-empty" }, "No threads yet. Your first message starts one.");
    },
  });

  /** @param {Thread} thread */
  function entry(thread) {
    const href = threadLink(thread);
    const about = [agents.length > 1 && thread.agent, !me.user && thread.user && whose(thread)].filter(
      Boolean,
    );
    const now = thread.paused ? "paused" : thread.status;
    const state = WORTH_SHOWING.includes(now) ? status(now) : time(thread.updated_at);
    const lines = [
      h("span", { class: "entry-text", dir: "auto" }, thread.title || "Untitled"),
      h("span", { class: "entry-line hint" }, state, h("span", {}, about.join(" · "))),
    ];
    const attributes = {
      class: "entry",
      href,
      onclick: () => showThreads(false),
      "aria-current": href === threadLink(place) && "true",
    };
    return h("li", {}, h("a", attributes, lines));
  }

  /** On a phone the list takes the conversation's place. @param {boolean} shown */
  function showThreads(shown) {
    element.classList.toggle("listing-threads", shown);
    toggle.ariaExpanded = `${shown}`;
  }

  /** @param {Place} wanted */
  function begin(wanted) {
    showThreads(false);
    location.hash = threadLink({ ...wanted, thread: "" });
  }

  function choose() {
    const agent = select(
      agents.map(({ name }) => [name]),
      place.agent,
    );
    const person = personFields(me, place);
    const act = () => begin({ ...place, agent: agent.value, ...(me.user ? {} : person.read()) });
    const note = "With a user, the agent uses their memory, learns about them and spends under their cap.";
    ask(
      "Start a new chat",
      { label: "Start", act },
      field("Agent", agent),
      !me.user && [person.fields, h("p", { class: "hint" }, note)],
    );
  }

  /** Says that the agent is paused before anyone writes to it. @param {AbortSignal} signal */
  function pauseMark(signal) {
    const mark = h("span", { class: "pause-mark" });
    const { agent, tenant } = place;
    async function look() {
      /** @type {Agent[]} */
      const now = (await get("v1/agents", signal, { tenant })).items;
      fill(mark, now.some(({ name, paused }) => name === agent && paused) && status("paused"));
    }
    look().catch(() => {});
    every(POLL_MS, signal, look);
    return mark;
  }

  /** @param {Visit} visit */
  function show(visit) {
    const mine = renew();
    place = placeOf(visit);
    const who = !me.user && h("span", { class: "muted" }, place.user ? `as ${whose(place)}` : "with no user");
    const changeable = !me.user || agents.length > 1;
    fill(
      title,
      h("h1", {}, place.agent),

      who,
      pauseMark(mine),
      changeable && button("Change", choose, { look: "small" }),
    );
    for (const one of threads.element.querySelectorAll("a")) {
      one.ariaCurrent = one.getAttribute("href") === threadLink(place) ? "true" : null;
    }
    const agent = agents.find(({ name }) => name === place.agent);
    const open = conversation(place, { me, agent, signal: mine, onChange: threads.refresh });
    fill(stage, open.element);
    // On a phone, the keyboard would cover what they came to read.
    if (matchMedia("(pointer: fine)").matches) queueMicrotask(open.focus);
  }

  const toggle = button("Threads", () => showThreads(toggle.ariaExpanded !== "true"), {
    look: "quiet bare narrow-only",
    icon: "list",
  });
  const fresh = button("New chat", () => begin(place), { look: "small new-chat", icon: "plus" });
  const side = h(
    "nav",
    { class: "threads", "aria-label": "Threads" },
    h("p", { class: "threads-title" }, "Threads"),
    threads.element,
  );
  const element = h(
    "div",
    { class: "chat" },
    h("header", { class: "chat-head" }, toggle, title, fresh),
    side,
    stage,
  );
  if (!place.agent) {
    const state = empty("chat", "There are no agents", "Add one to rondel.toml, and restart the server.");
    return { element: h("div", { class: "page" }, h("h1", { class: "unseen" }, "Chat"), state) };
  }
  showThreads(false);
  show(context);
  return { element, go: show };
}

/** @param {Visit} visit @returns {Place} */
function placeOf({ me, agents, id, params }) {
  const agent = params.agent || (agents[0]?.name ?? "");
  return {
    thread: id,
    agent,
    user: me.user ?? (params.user || null),
    tenant: me.tenant ?? (params.tenant || null),
  };
}
