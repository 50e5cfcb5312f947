// What a turn is doing while it has no answer. Anyone is told that it is held up, and only staff are told why.

/** @import { Me, Run, RunEvent } from "../types.js" */
import { get, path } from "../api.js";
import { fill, h } from "../dom.js";
import { clipped, plural } from "../format.js";
import { isLive, whyQueued } from "../runs/state.js";
import { every, latest } from "../timing.js";
import { status } from "../ui/parts.js";

const SLOW_MS = 8_000;
const TICK_MS = 1_000;
const SUB_AGENT_MS = 4_000;
const WHY_CHARS = 400;

/** What a run's events say that it is busy with. */
function activity() {
  const now = {
    /** The model call that is under way. @type {RunEvent | null} */
    call: null,
    /** The attempts that have failed since the last reply. @type {{ model: string, error?: string }[]} */
    failures: [],
    /** The legs that are running. @type {Map<string, RunEvent>} */
    legs: new Map(),
    isWriting: false,
    /** @param {RunEvent} event */
    apply(event) {
      const { type } = event;
      if (type.startsWith("text.")) now.isWriting = type === "text.delta";
      if (type === "model.failed" && event.fault !== "abandoned") {
        now.failures.push({ model: now.call?.model, error: event.error });
      }
      if (type === "model.replied") now.failures = [];
      if (/^(model|aside)\./.test(type)) now.call = type.endsWith(".requested") ? event : null;
      if (type === "leg.started") now.legs.set(event.leg, event);
      if (type === "leg.finished" || (type === "leg.paused" && !event.via)) now.legs.delete(event.leg);
    },
  };
  return now;
}

/** For staff. @param {ReturnType<typeof activity>} activity */
function why({ call, failures, legs }) {
  const failure = failures.at(-1);
  const asked = call && `${call.model} was asked ${ago(call.at)}, and has not finished its reply.`;
  if (failure) {
    const said = clipped(failure.error ?? "", WHY_CHARS);
    const failed = `${plural(failures.length, "attempt")} failed. ${failure.model}: ${said}`;
    return call && Date.now() - Date.parse(call.at) > SLOW_MS ? `${failed} Now ${asked}` : failed;
  }
  if (asked) return asked;
  const [leg] = legs.values();
  if (leg) return `${leg.tool} was started ${ago(leg.at)}, and has not returned.`;
  return "No call is under way. A rate limit that other runs met may be holding it back, or its worker may be gone.";
}

/** @param {string} iso */
function ago(iso) {
  const seconds = Math.max(1, Math.round((Date.now() - Date.parse(iso)) / 1_000));
  return `${seconds < 120 ? plural(seconds, "second") : plural(Math.round(seconds / 60), "minute")} ago`;
}

/**
 * A sub-agent's model calls are in its own journal, which only staff may read.
 * @param {ReturnType<typeof activity>} parent @param {AbortSignal} signal
 * @returns {Promise<string>}
 */
async function whyInSubAgent(parent, signal) {
  const leg = [...parent.legs.values()].find(({ child }) => child);
  if (!leg) return "";
  const inner = activity();
  for (const event of (await get(path`v1/runs/${leg.child}/journal`, signal)).items) inner.apply(event);
  return (await whyInSubAgent(inner, signal)) || `In ${leg.tool}: ${why(inner)}`;
}

/** @param {Run} first @param {Me} me @param {AbortSignal} signal */
export function progress(first, me, signal) {
  const [state, note, reason] = [h("div"), h("p", { class: "hint" }), h("p", { class: "hint" })];
  const element = h("div", { class: "progress" });
  const now = activity();
  const renew = latest(signal);
  let [run, connected, ticking, inSubAgent] = [first, true, false, ""];
  let heardAt = Date.parse(first.created_at);
  const isSlow = () => Date.now() - heardAt > SLOW_MS;

  /** @returns {[label: string, forAnyone?: string, forStaff?: string | null]} */
  function words() {
    if (!connected) return ["Reconnecting"];
    if (run.paused) return ["Paused", `${whyQueued(run)} You need not send your message again.`];
    if (run.status === "queued") return ["Queued", "", run.error];
    if (now.failures.length && !now.isWriting) {
      return [
        "Waiting and trying again",
        "There is a delay. You need not send your message again.",
        why(now),
      ];
    }
    if (!isSlow()) return [now.isWriting ? "Writing" : "Working"];
    const slow = "This is taking longer than usual.";
    if (now.legs.size) return ["Still working", slow, inSubAgent || why(now)];
    return [
      "Still waiting",
      now.call ? `${slow} It tries again if the reply does not come.` : slow,
      why(now),
    ];
  }

  function draw() {
    if (!isLive(run)) return fill(element);
    const [label, forAnyone = "", forStaff] = words();
    if (state.textContent !== label) fill(state, status(label === "Paused" ? "paused" : "running", label));
    // Text that is left alone can be selected and copied.
    for (const [line, text] of /** @type {const} */ ([
      [note, forAnyone],
      [reason, (!me.user && forStaff) || ""],
    ])) {
      if (line.textContent !== text) line.textContent = text;
    }
    if (!element.firstChild) fill(element, state, note, reason);
  }

  /** @param {Run} fresh */
  function show(fresh) {
    run = fresh;
    if (ticking !== isLive(run)) {
      const mine = renew();
      ticking = isLive(run);
      if (ticking) every(TICK_MS, mine, async () => draw());
      if (ticking && !me.user) {
        every(SUB_AGENT_MS, mine, async () => {
          inSubAgent = isSlow() ? await whyInSubAgent(now, mine) : "";
        });
      }
    }
    draw();
  }

  /** @param {RunEvent} event */
  function apply(event) {
    now.apply(event);
    if (event.at) heardAt = Date.parse(event.at);
    draw();
  }

  /** An event came as it happened, so the browser's own clock can time the silence that follows. */
  function heard() {
    [heardAt, inSubAgent] = [Date.now(), ""];
    draw();
  }

  /** @param {boolean} linked */
  function setLink(linked) {
    connected = linked;
    draw();
  }

  return { element, show, apply, heard, setLink };
}
