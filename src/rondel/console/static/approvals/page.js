// The inbox. On a phone it shows either the list or one request.

/** @import { Approval, Context, Page, Visit } from "../types.js" */
import { fill, h } from "../dom.js";
import { time, whose } from "../format.js";
import { link, remember } from "../router.js";
import { outcomeInWords } from "../runs/leg.js";
import { gist } from "../runs/legs.js";
import { latest } from "../timing.js";
import { segments } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { empty, heading, status, tag } from "../ui/parts.js";
import { paged } from "../ui/remote.js";
import { approvalInContext } from "./context.js";
import { standingList } from "./standing.js";

const VIEWS = [
  ["", "Open"],
  ["all", "All"],
  ["standing", "Standing"],
];

/** @param {Context} context @returns {Page} */
export function approvalsPage(context) {
  const { me, signal } = context;
  const detail = h("div", { class: "inbox-detail", tabindex: -1 });
  const switcher = h("div");
  const renew = latest(signal);
  let [chosen, view] = [context.id, context.params.status ?? ""];

  const list = paged(signal, {
    everyMs: 5_000,
    source: () => (view === "standing" ? ["v1/standing-approvals", {}] : ["v1/approvals", { status: view }]),
    /** @param {any[]} approvals @returns {HTMLElement} */
    draw(approvals) {
      if (view === "standing") return standingList(approvals, me, () => list.refresh());
      if (approvals.length) return h("ul", { class: "card entries" }, approvals.map(entry));
      const title = view ? "No requests yet" : "Nothing is waiting";
      return empty("approvals", title, "When a tool needs a person's consent, its request appears here.");
    },
  });

  /** @param {Approval} approval */
  function entry(approval) {
    const href = link("approvals", approval.id, { status: view });
    const about = h(
      "span",
      { class: "entry-line hint" },
      h("span", {}, `${approval.agent} · ${whose(approval)}`),
      time(approval.created_at),
    );
    const top = h("span", { class: "entry-line" }, h("code", {}, approval.tool), status(approval.status));
    const what = h("span", { class: "entry-text" }, gist(approval.edited ?? approval.arguments));
    const wentWrong = approval.outcome !== null && approval.outcome !== "ok";
    const since = [
      approval.edited && tag("Edited", "warn"),
      wentWrong && tag(`Call: ${outcomeInWords(approval.outcome ?? "").toLowerCase()}`, "danger"),
    ].filter(Boolean);
    return h(
      "li",
      {},
      h(
        "a",
        { class: "entry", href, "data-id": approval.id, "aria-current": approval.id === chosen && "true" },
        top,
        what,
        since.length > 0 && h("span", { class: "actions" }, since),
        about,
      ),
    );
  }

  /** @param {string} wanted */
  function setView(wanted) {
    view = wanted;
    remember(link("approvals", chosen, { status: view }));
    list.reload();
  }

  /** @param {Visit} visit */
  function show({ id, params }) {
    chosen = id;
    if ((params.status ?? "") !== view) setView(params.status ?? "");
    fill(switcher, segments("Show", VIEWS, view, setView));
    for (const one of list.element.querySelectorAll("a"))
      one.ariaCurrent = one.dataset.id === id ? "true" : null;
    element.classList.toggle("has-chosen", Boolean(id));
    const mine = renew();
    if (!id)
      return fill(
        detail,
        empty("approvals", "Choose a request", "You will see what the agent wants to do, and why."),
      );
    const back = h(
      "a",
      { class: "back", href: link("approvals", null, { status: view }) },
      icon("back"),
      "All requests",
    );
    fill(detail, back, approvalInContext(id, me, mine, list.refresh));
    scrollTo(0, 0);
    detail.focus({ preventScroll: true });
  }

  const top = heading("Approvals", "Calls that wait for a person before they run.", switcher);
  const element = h(
    "div",
    { class: "page inbox" },
    top,
    h("div", { class: "inbox-panes" }, list.element, detail),
  );
  show(context);
  return { element, go: show };
}
