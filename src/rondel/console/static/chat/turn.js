// One message and its answer. All of it comes from the journal, which is why a reload loses nothing.

/** @import { Me, Run, RunEvent } from "../types.js" */
import { call, get, path } from "../api.js";
import { approvalCards, approvalsOf } from "../approvals/cards.js";
import { cost } from "../bill.js";
import { fill, h } from "../dom.js";
import { follow } from "../events.js";
import { clipped, plural, time } from "../format.js";
import { pretty } from "../json.js";
import { link } from "../router.js";
import { answer } from "../runs/answer.js";
import { legList } from "../runs/legs.js";
import { followUps, message, outputs } from "../runs/message.js";
import { canRetry, flags, hasEnded, isLive, isWorthStreaming } from "../runs/state.js";
import { latest, throttled } from "../timing.js";
import { button, copyButton } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { markdown } from "../ui/markdown.js";
import { code } from "../ui/parts.js";
import { progress } from "./progress.js";
import { questionCards } from "./questions.js";
import { rating } from "./rating.js";

const REDRAW_MS = 60;
// A browser has six connections to a server, for all its tabs. Other turns wait for the thread's next poll.
const MOST_STREAMS = 2;
let streams = 0;

/**
 * @param {Run} first
 * @param {object} options
 * @param {Me} options.me
 * @param {AbortSignal} options.signal
 * @param {boolean} options.structured Whether the answer is JSON.
 * @param {boolean} options.recent An older turn that has ended reads its journal only when asked.
 * @param {() => void} options.onStatus
 * @param {(run: Run) => unknown} options.onRetry
 * @param {() => boolean} options.isRetried
 * @param {boolean} options.followsOriginal For a retry, whether the turn that it goes on from is just above.
 */
export function turn(
  first,
  { me, signal, structured, recent, onStatus, onRetry, isRetried, followsOriginal },
) {
  const address = path`v1/runs/${first.id}`;
  const legs = legList({ showChildren: !me.user });
  const cards = approvalCards(first.id, me, sync);
  const asked = questionCards(me, sync);
  const [body, foot] = [h("div", { class: "stack" }), h("div", { class: "turn-foot" })];
  const drafts = h("div");
  const later = h("div", { class: "stack" });
  const rated = rating(first, me);
  const underWay = progress(first, me, signal);
  // Where an answer or a request to the person appears.
  const newestPart = h(
    "div",
    { class: "reply-end" },
    body,
    drafts,
    cards.element,
    asked.element,
    underWay.element,
    foot,
  );
  const reply = h("div", { class: "reply", tabindex: -1 }, legs.element, later, newestPart, rated.comment);
  // The person wrote the message once, so a retry does not show it as theirs again.
  const opening = first.retry_of
    ? h(
        "p",
        { class: "hint" },
        followsOriginal ? "Tried again" : `Tried again: ${clipped(first.input ?? "", 80)}`,
      )
    : h("div", { class: "asked" }, message(first));
  const element = h("article", { class: "turn" }, opening, reply);
  const renew = latest(signal);
  let [run, text, seen] = [first, "", 0];
  let [waitedFor, shownLater, hasWaited] = ["", "", false];
  let [syncing, stale] = [0, false];

  const drawText = throttled(REDRAW_MS, signal, () => {
    if (hasEnded(run)) return;
    fill(body, text ? (structured ? code(text) : h("div", { class: "prose" }, markdown(text))) : null);
  });

  function draw() {
    const ended = hasEnded(run);
    reply.ariaBusy = `${isLive(run)}`;
    if (ended) fill(body, answer(run, me, signal));
    // A person who is asked about a draft must be able to open it.
    fill(drafts, !ended && outputs(run));
    if (run.status !== "waiting") cards.clear();
    asked.show(run);
    underWay.show(run);
    // A workflow has steps with no pass.
    const usedTools = run.usage.passes !== (run.status === "done" ? 1 : 0);
    const written = run.partial_output ?? run.output;
    const hasText = written !== null && written !== "";
    const quiet = "quiet small";
    fill(
      foot,
      !isLive(run) && [
        hasText && copyButton("Copy the answer", () => pretty(written)),
        hasText && rated.thumbs,
        canRetry(run) &&
          !isRetried() &&
          button("Retry", () => onRetry(run), { look: "small", icon: "retry" }),
        !ended && button("Stop waiting", stop, { look: quiet, icon: "close" }),
        h("a", { class: `button ${quiet}`, href: link("runs", run.id) }, icon("runs"), "Flow chart"),
        ended &&
          usedTools &&
          !seen &&
          !recent &&
          button("Tool calls", showLegs, { look: quiet, icon: "list" }),
        run.answered_by !== run.agent && h("span", {}, `Handed to ${run.answered_by}`),
        ended &&
          !me.user &&
          h("span", {}, `${plural(run.usage.passes, "pass", "passes")} · `, cost(run.bill)),
        time(run.created_at),
        !me.user && flags(run),
      ],
    );
  }

  /** @param {Run} fresh */
  function drawLater(fresh) {
    const before = shownLater;
    shownLater = JSON.stringify(fresh.follow_ups ?? []);
    if (shownLater !== before) fill(later, followUps(fresh));
  }

  const readLater = throttled(REDRAW_MS, signal, async () => {
    const fresh = await get(address, signal).catch(() => null);
    if (fresh && !hasEnded(run)) drawLater(fresh);
  });

  /** The run as it was when a message joined it. @param {Run} fresh */
  function joined(fresh) {
    if (hasEnded(run)) return;
    drawLater(fresh);
    if (isLive(run)) readLater();
    else sync();
  }

  /** @param {Run} fresh */
  function become(fresh) {
    if (hasEnded(run)) return;
    asked.show(fresh);
    const before = run;
    run = fresh;
    if (fresh.status !== before.status || fresh.outputs.length !== before.outputs.length) draw();
    else underWay.show(fresh);
    if (fresh.status !== before.status) onStatus();
  }

  /** @param {RunEvent} event */
  function apply(event) {
    if (event.type.startsWith("text.")) {
      text = event.type === "text.delta" ? text + event.text : "";
      underWay.apply(event);
      drawText();
    } else if (event.id > seen) {
      seen = event.id;
      hasWaited ||= event.type === "leg.paused";
      legs.apply(event);
      underWay.apply(event);
    }
  }

  /** @param {RunEvent} event */
  function hear(event) {
    apply(event);
    underWay.heard();
    if (event.type === "run.steered" || (event.type === "leg.finished" && hasWaited)) readLater();
    // The run in an event comes from the journal, which has no unread messages.
    if (event.run && hasEnded(event.run)) drawLater(event.run);
    else if (event.run) readLater();
    if (event.run) become(event.run);
    else if (event.type === "run.started" || event.type === "run.resumed")
      become({ ...run, status: "running", paused: false });
    else if (event.type === "run.paused") become({ ...run, status: "queued", paused: true });
  }

  /** @param {AbortSignal} signal */
  async function readJournal(signal) {
    for (const event of (await get(`${address}/journal`, signal)).items) apply(event);
  }

  async function showLegs() {
    await readJournal(signal);
    draw();
    reply.focus({ preventScroll: true });
  }

  /** Catches up, and then listens until the run ends or waits. @param {AbortSignal} signal */
  async function catchUp(signal) {
    await readJournal(signal);
    if (hasEnded(run)) return;
    // Read after the journal, so that the stream holds whatever comes after this status.
    /** @type {Run} */
    const fresh = await get(address, signal);
    drawLater(fresh);
    become(fresh);
    underWay.setLink(true);
    legs.noteWaits((fresh.waiting_for ?? []).map(({ id }) => id));
    if (isWorthStreaming(run)) {
      if (legs.isUndecided()) legs.noteDecisions(await approvalsOf(run.id, signal));
      stale = streams >= MOST_STREAMS;
      if (stale) return;
      streams += 1;
      await follow(run.id, { after: seen, signal, onEvent: hear, onLink: underWay.setLink }).finally(
        () => streams--,
      );
    } else await readJournal(signal);
    if (run.status === "waiting") legs.noteDecisions(await cards.load(signal));
  }

  async function sync() {
    const mine = renew();
    [syncing, stale] = [syncing + 1, false];
    try {
      await catchUp(mine);
    } catch {
      if (mine.aborted) return;
      stale = true;
      underWay.setLink(false);
    } finally {
      syncing -= 1;
    }
  }

  async function stop() {
    const ended = await call("POST", `${address}/cancel`);
    drawLater(ended);
    become(ended);
    sync();
  }

  /** What a poll of the thread found. @param {Run} fresh */
  function update(fresh) {
    if (!hasEnded(run)) drawLater(fresh);
    if (
      syncing ||
      (hasEnded(run) && !stale) ||
      (isWorthStreaming(fresh) && streams >= MOST_STREAMS && !run.paused)
    )
      return;
    if (fresh.paused && run.paused && !stale) return become(fresh);
    const waitsFor = (fresh.waiting_for ?? []).map(({ id }) => id).join();
    if (stale || fresh.status !== "waiting" || waitsFor !== waitedFor) sync();
    waitedFor = waitsFor;
  }

  draw();
  drawLater(first);
  if (recent || !hasEnded(run)) sync();
  return { element, latest: newestPart, update, joined, stop, draw, run: () => run };
}
