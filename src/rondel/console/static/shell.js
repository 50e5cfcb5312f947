// The frame around the pages, and which page an address shows.

/** @import { Agent, Context, Me, Page, Role } from "./types.js" */
/** @import { IconName } from "./ui/icons.js" */
import { accountButton } from "./account.js";
import { session } from "./api.js";
import { approvalsBadge } from "./approvals/badge.js";
import { fill, h } from "./dom.js";
import { refreshTimes, words } from "./format.js";
import { current, link, remember, setTitle } from "./router.js";
import { every, latest } from "./timing.js";
import { closeDialogs } from "./ui/dialog.js";
import { icon, mark } from "./ui/icons.js";
import { empty, failure, loading, notice } from "./ui/parts.js";

/** @type {Role[]} */
const ACTORS = ["admin", "service", "user"];
/** @type {Role[]} */
const OPERATORS = ["admin", "service"];

/**
 * The roles are the API's. It enforces them, and this only spares people a refusal.
 * @type {{ name: IconName, roles?: Role[], load: (id: string) => Promise<(context: Context) => Page> }[]}
 */
const SECTIONS = [
  { name: "chat", roles: ACTORS, load: async () => (await import("./chat/page.js")).chatPage },
  { name: "approvals", load: async () => (await import("./approvals/page.js")).approvalsPage },
  {
    name: "overview",
    roles: OPERATORS,
    load: async () => (await import("./overview/page.js")).overviewPage,
  },
  {
    name: "runs",
    load: async (id) =>
      id ? (await import("./runs/run.js")).runPage : (await import("./runs/list.js")).runsPage,
  },
  { name: "spend", roles: ACTORS, load: async () => (await import("./spend/page.js")).spendPage },
  {
    name: "triggers",
    roles: OPERATORS,
    load: async () => (await import("./triggers/page.js")).triggersPage,
  },
  { name: "memory", roles: ACTORS, load: async () => (await import("./memory/page.js")).memoryPage },
];

/**
 * @param {HTMLElement} root
 * @param {{ me: Me, agents: Agent[], signal: AbortSignal, signOut: () => Promise<void> }} options
 */
export function shell(root, { me, agents, signal, signOut }) {
  const sections = SECTIONS.filter(({ roles }) => roles?.includes(me.role) ?? true);
  const links = sections.map(({ name }) => {
    const badge = name === "approvals" && approvalsBadge(me, signal);
    return h("a", { href: link(name) }, icon(name), h("span", {}, words(name)), badge);
  });
  const main = h("main", { class: "main", tabindex: -1 });
  const rail = h(
    "header",
    { class: "rail" },
    h("button", { type: "button", class: "button skip", onclick: () => main.focus() }, "Skip to the page"),
    h("a", { class: "brand", href: "#/" }, mark(), "Rondel"),
    h("nav", { "aria-label": "Pages" }, links),
    accountButton(me, signOut),
  );
  const renew = latest(signal);
  /** @type {Page & { name: string } | undefined} */
  let shown;

  async function show() {
    if (!current().name) remember(link(sections[0].name));
    const { name, id, params } = current();
    if (name === "sign-in") return;
    closeDialogs();
    if (shown?.name === name && shown.go) return shown.go({ me, agents, id, params });

    const place = sections.findIndex((section) => section.name === name);
    for (const [at, one] of links.entries()) one.ariaCurrent = at === place ? "page" : null;
    setTitle(place < 0 ? "Not found" : words(name));
    const [mine, first] = [renew(), !main.firstChild];
    shown = undefined;
    fill(main, h("div", { class: "page" }, loading()));
    scrollTo(0, 0);
    if (!first) main.focus({ preventScroll: true });
    const make = place < 0 ? noPage : await sections[place].load(id).catch(() => unloaded);
    if (mine.aborted) return;
    shown = { ...make({ me, agents, id, params, signal: mine }), name };
    fill(main, shown.element);
  }

  fill(root, h("div", { class: "shell" }, rail, main, offlineWarning(signal)));
  addEventListener("hashchange", show, { signal });
  every(30_000, signal, async () => refreshTimes());
  show();
}

/**
 * Lists refresh quietly, so without this an empty inbox could pass for a true one.
 * @param {AbortSignal} signal
 */
function offlineWarning(signal) {
  const element = h("div", { class: "offline", role: "status" });
  const warn = () =>
    element.firstChild ?? fill(element, notice("warn", "No connection. This may be out of date."));
  session.addEventListener("lost", warn, { signal });
  session.addEventListener("reached", () => fill(element), { signal });
  return element;
}

/** @returns {Page} */
function noPage() {
  const home = h("a", { class: "button", href: "#/" }, "Go to the start");
  const state = empty(
    "alert",
    "There is no such page",
    "The link is wrong, or the page is not for your role.",
    home,
  );
  return { element: h("div", { class: "page" }, h("h1", { class: "unseen" }, "Not found"), state) };
}

/** A browser remembers a failed import, so only a reload tries it again. @returns {Page} */
function unloaded() {
  const state = failure("This page's files could not be fetched.", () => location.reload());
  return { element: h("div", { class: "page" }, state) };
}
