// One request for approval: what would be done, and the way to approve, edit or deny it.

/** @import { Child } from "../dom.js" */
/** @import { Approval, Me } from "../types.js" */
import { call, get, path } from "../api.js";
import { fill, h } from "../dom.js";
import { revealed, time, words } from "../format.js";
import { pretty } from "../json.js";
import { button, field, form, textarea, toast } from "../ui/controls.js";
import { code, facts, notice, status } from "../ui/parts.js";
import { inbox } from "./badge.js";
import { preview } from "./diff.js";
import { argumentsForm } from "./form.js";
import { sourcesNotice, valuesFromSources } from "./sources.js";
import { mayDecide, standingFields } from "./standing.js";

const isShort = (/** @type {string} */ text) => text.length <= 200 && text.split("\n").length <= 5;

/** @param {Approval} first @param {Me} me @param {() => void} onDecided */
export function approvalCard(first, me, onDecided) {
  const element = h("div", {
    class: "approval",
    role: "group",
    tabindex: -1,
    "aria-label": `Request to run ${first.tool}`,
  });
  const address = path`v1/approvals/${first.id}`;
  let approval = first;

  /** @param {Child[]} body */
  function show(...body) {
    const open = approval.status === "open";
    const focused = element.contains(document.activeElement);
    const title = h("p", { class: "approval-title" }, "Run ", h("code", {}, approval.tool), open && "?");
    const why = h(
      "p",
      { class: "hint" },
      approval.why,
      open && [" Expires ", time(approval.expires_at), "."],
    );
    const state = status(approval.status, open ? "Needs approval" : words(approval.status));
    element.classList.toggle("open", open);
    fill(
      element,
      h("div", { class: "approval-head" }, h("div", {}, title, why), state),
      open && sourcesNotice(approval),
      ...body,
    );
    if (focused)
      /** @type {HTMLElement} */ (element.querySelector(".control, input:checked") ?? element).focus();
  }

  function review() {
    const shown = approval.preview !== null && !approval.edited && preview(approval.preview);
    show(
      values(approval),
      shown,
      doneBefore(approval),
      approval.status === "open" ? choices() : verdict(approval),
    );
  }

  function choices() {
    if (!mayDecide(approval, me)) {
      const who = approval.approver === "staff" ? "a member of staff" : approval.user;
      return h("p", { class: "hint" }, `Waiting for ${who} to decide.`);
    }
    const proxy = approval.approver === "user" && !me.user;
    return [
      proxy &&
        notice("", `This needs the consent of ${approval.user}. Your decision is recorded as made for them.`),
      h(
        "div",
        { class: "actions" },
        button("Approve", () => decide({ decision: "approve" }), { look: "primary", icon: "check" }),
        approval.can_stand && button("Allow more…", allowMore),
        Object.keys(approval.schema.properties ?? approval.arguments).length > 0 &&
          button("Edit", edit, { icon: "edit" }),
        button("Deny", deny, { look: "danger" }),
      ),
    ];
  }

  /** @param {string} label @param {string} look */
  const confirm = (label, look) =>
    h("div", { class: "actions" }, button(label, null, { look }), button("Back", review));

  function edit() {
    const editor = argumentsForm(approval.schema, approval.arguments);
    const submit = () => decide({ decision: "approve", arguments: editor.read() });
    show(
      doneBefore(approval),
      form("stack", submit, editor.element, confirm("Approve with these", "primary")),
    );
  }

  function allowMore() {
    const fields = standingFields(approval);
    const submit = () => decide({ decision: "approve", ...fields.read() });
    show(
      values(approval),
      approval.preview !== null && preview(approval.preview),
      doneBefore(approval),
      form("stack", submit, fields.element, confirm("Approve this and later calls", "primary")),
    );
  }

  function deny() {
    const reason = textarea("", { maxlength: 10_000 });
    const submit = () => decide({ decision: "deny", reason: reason.value.trim() || undefined });
    const asked = field("Reason", reason, "The agent is told this, and may ask for something else.");
    show(values(approval), form("stack", submit, asked, confirm("Deny the request", "danger solid")));
  }

  /** @param {Record<string, unknown>} decision */
  async function decide(decision) {
    const user = approval.approver === "user" ? approval.user : undefined;
    try {
      approval = await call("POST", address, { body: { ...decision, user } });
    } catch (error) {
      // Only the reply may have been lost, to this attempt or to an earlier one.
      const now = await get(address).catch(() => approval);
      if (now.status === "open") throw error;
      approval = now;
      if (!isRecordOf(now, decision, me))
        toast("This request was no longer open, so your decision was not recorded.");
    }
    review();
    inbox.dispatchEvent(new Event("change"));
    onDecided();
  }

  /**
   * An edit under way is left alone, unless the request has been decided meanwhile.
   * @param {Approval} fresh
   */
  function update(fresh) {
    if (approval.status !== "open" || fresh.status === "open") return;
    approval = fresh;
    review();
  }

  review();
  return { element, update };
}

/** @param {Approval} approval @param {Record<string, unknown>} sent @param {Me} me */
function isRecordOf({ status, by, edited, arguments: asked }, sent, me) {
  const isMine = me.user ? by === me.user : Boolean(by?.includes(me.id || (me.name ?? me.role)));
  if (sent.decision === "deny") return isMine && status === "denied";
  const [ran, meant] = [edited ?? asked, /** @type {Record<string, unknown>} */ (sent.arguments ?? asked)];
  return (
    isMine &&
    status === "approved" &&
    Object.keys(meant).every((name) => pretty(meant[name]) === pretty(ran[name]))
  );
}

/**
 * Every argument, in full. After an edit, what the model had asked for is struck out.
 * @param {Approval} approval
 */
function values(approval) {
  const { arguments: asked, edited, preview } = approval;
  const [before, after] = [new Map(Object.entries(asked)), new Map(Object.entries(edited ?? asked))];
  const names = [...new Set([...before.keys(), ...after.keys()])];
  if (!names.length) return h("p", { class: "hint" }, "It takes no arguments.");
  return facts(
    "pairs arguments",
    names.map((name) => {
      const [was, is] = [before, after].map((values) => revealed(pretty(values.get(name))));
      const found = was === is && valuesFromSources(approval, name);
      if ([was, is].every(isShort)) {
        return [
          revealed(words(name)),
          [was !== is && [h("del", {}, was), " "], is || h("span", { class: "muted" }, "Empty"), found],
        ];
      }
      const fold = (/** @type {string} */ label, /** @type {string} */ text) =>
        h("details", {}, h("summary", {}, label), code(text, Infinity));
      const whole = preview && !edited ? fold("Show the text", is) : code(is, Infinity);
      return [revealed(words(name)), [whole, was !== is && fold("Before the edit", was), found]];
    }),
  );
}

/** So that nobody approves a second time what a turn did before it failed. @param {Approval} approval */
function doneBefore({ done_before: calls = [] }) {
  if (!calls.length) return null;
  const rows = calls.map(({ tool, arguments: given, outcome }) => {
    const how = outcome === "ok" ? "went through" : `may have taken effect (${outcome})`;
    return h("div", {}, h("p", {}, h("code", {}, tool), ` ${how}`), code(revealed(pretty(given)), Infinity));
  });
  return h(
    "div",
    { class: "stack", role: "group", "aria-label": "Already done" },
    notice("warn", "Earlier turns of this thread gave no answer, but had already made these calls."),
    rows,
  );
}

/** @param {Approval} approval */
function verdict({ status, by, reason, edited }) {
  const endings = new Map([
    ["expired", "Nobody decided in time."],
    ["closed", "The run ended before anyone decided."],
  ]);
  const decided = `${words(status)}${edited ? " with changes" : ""}${by ? ` by ${by}` : ""}.`;
  return [
    h("p", { class: "hint" }, endings.get(status) ?? decided),
    reason && h("blockquote", { class: "quote verbatim" }, reason),
  ];
}
