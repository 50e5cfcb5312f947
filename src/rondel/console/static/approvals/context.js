// One request in the inbox, with what led to it and what came of it.

/** @import { Approval, Me, Run, RunEvent, StoredFile } from "../types.js" */
import { get, path } from "../api.js";
import { fill, h } from "../dom.js";
import { time, whose } from "../format.js";
import { link } from "../router.js";
import { answer } from "../runs/answer.js";
import { outcomeStatus } from "../runs/leg.js";
import { legList } from "../runs/legs.js";
import { message } from "../runs/message.js";
import { flags, hasEnded } from "../runs/state.js";
import { every, throttled } from "../timing.js";
import { button } from "../ui/controls.js";
import { markdown } from "../ui/markdown.js";
import { code, facts, section, status } from "../ui/parts.js";
import { remote } from "../ui/remote.js";
import { approvalCard } from "./card.js";

/** @typedef {{ role: string, text: string | null, run_id: string, files: StoredFile[], origin: string | null }} Said */
/** @typedef {{ messages: Said[], has_earlier: boolean, result: string | null }} Around */

const POLL_MS = 3_000;
const [FIRST_MESSAGES, MOST_MESSAGES] = [6, 200];

/** @param {string} id @param {Me} me @param {AbortSignal} signal @param {() => void} onChange */
export function approvalInContext(id, me, signal, onChange) {
  const address = path`v1/approvals/${id}`;
  /** @param {number} limit @returns {Promise<Around>} */
  const around = (limit) => get(`${address}/context`, signal, { limit: `${limit}` });

  /** @param {AbortSignal} signal @returns {Promise<[Approval, Run, { items: RunEvent[] }, Around]>} */
  async function load(signal) {
    const approval = await get(address, signal);
    const run = path`v1/runs/${approval.run_id}`;
    return Promise.all([approval, get(run, signal), get(`${run}/journal`, signal), around(FIRST_MESSAGES)]);
  }

  /** @param {Awaited<ReturnType<typeof load>>} loaded */
  function draw([approval, run, journal, first]) {
    const [sequel, said] = [h("div"), h("div", { class: "card stack", tabindex: -1 })];
    let [result, shown] = [first.result, ""];
    const refresh = throttled(0, signal, () => catchUp().catch(() => {}));
    const card = approvalCard(approval, me, refresh);

    async function catchUp() {
      const was = approval;
      /** @type {Approval} */
      let fresh = await get(address, signal);
      card.update(fresh);
      if (fresh.status === "open") return;
      const now = await get(path`v1/runs/${run.id}`, signal);
      // Read after the run, so that a run which has ended is never shown beside a call which has not.
      if (hasEnded(now) && !fresh.outcome) fresh = await get(address, signal);
      if (fresh.outcome !== was.outcome) result = (await around(1)).result;
      [approval, run] = [fresh, now];
      if (drawSequel()) onChange();
    }

    /** Says whether anything was new. */
    function drawSequel() {
      const before = shown;
      shown = JSON.stringify([approval.status, approval.outcome, run.status, run.approvals.length]);
      if (shown === before || approval.status === "open") return false;
      fill(sequel, section("What came of it", whatCame(approval, run, result, me, signal)));
      return true;
    }

    /** @param {Around} found @param {number} limit */
    function drawMessages({ messages, has_earlier }, limit) {
      const more = Math.min(MOST_MESSAGES, 4 * limit);
      const earlier = async () => {
        drawMessages(await around(more), more);
        said.focus({ preventScroll: true });
      };
      const offer =
        more > limit
          ? button("Show earlier messages", earlier, { look: "small" })
          : h("p", { class: "hint" }, "Earlier messages are under Runs.");
      const list = messages.map((one) => saidItem(one, run));
      fill(
        said,
        has_earlier && h("div", {}, offer),
        h("ol", { class: "exchanged", "aria-label": "Conversation" }, list),
      );
    }

    drawSequel();
    drawMessages(first, FIRST_MESSAGES);
    const isSettled = () => hasEnded(run) && (approval.status !== "approved" || approval.outcome !== null);
    every(POLL_MS, signal, async () => (approval.status === "open" || !isSettled()) && refresh());

    const legs = legsBefore(id, journal.items, me);
    const about = facts("pairs", [
      ["Agent", approval.agent === run.agent ? run.agent : `${approval.agent}, for ${run.agent}`],
      ["User", whose(approval)],
      ["Trigger", run.trigger],
      ["Asked", time(approval.created_at)],
      ["Flags", run.flags.length > 0 && flags(run)],
      ["Run", h("a", { href: link("runs", run.id) }, "See its flow chart")],
    ]);
    return [
      card.element,
      sequel,
      section("What led to it", said),
      legs.size() > 0 && section("What the agent did first", legs.element),
      section("Details", h("div", { class: "card stack" }, about)),
    ];
  }

  return remote(signal, { load, draw }).element;
}

/** @param {Said} said @param {Run} run */
function saidItem({ role, text, run_id, files, origin }, run) {
  const speaker =
    role === "assistant" ? "Agent" : origin && origin !== "history" ? origin : (run.user ?? "User");
  const given = origin === "history" ? ", as the application tells it" : "";
  const label = h("p", { class: "hint speaker" }, speaker + given);
  return role === "assistant"
    ? h("li", {}, label, h("div", { class: "prose" }, markdown(text ?? "")))
    : h("li", { class: "asked" }, label, message({ id: run_id, input: text, files }));
}

/** The legs that had ended when the request was made. @param {string} id @param {RunEvent[]} events @param {Me} me */
function legsBefore(id, events, me) {
  const asked = events.find((event) => event.type === "approval.requested" && event.approval.id === id);
  const before = events.filter((event) => asked && event.id < asked.id);
  const finished = new Set(before.filter(({ type }) => type === "leg.finished").map(({ leg }) => leg));
  const legs = legList({ showChildren: !me.user });
  for (const event of before) if (finished.has(event.leg)) legs.apply(event);
  return legs;
}

/** @param {Approval} approval @param {Run} run @param {string | null} result @param {Me} me @param {AbortSignal} signal */
function whatCame({ status: decision, outcome, tool }, run, result, me, signal) {
  const call = outcome
    ? outcomeStatus(outcome)
    : decision === "approved"
      ? status("queued", "No result yet")
      : status("closed", "Not run");
  const others = run.approvals.map(({ id, tool }) => [" ", h("a", { href: link("approvals", id) }, tool)]);
  const open = others.length
    ? h("p", {}, "The run waits for a decision on", others, ".")
    : h("p", { class: "hint" }, `The run is ${run.status}.`);
  return h(
    "div",
    { class: "card stack" },
    h("p", { class: "entry-line" }, h("code", {}, tool), call),
    result && code(result),
    h("hr"),
    hasEnded(run) ? [h("p", { class: "hint" }, "The agent's answer"), answer(run, me, signal)] : open,
  );
}
