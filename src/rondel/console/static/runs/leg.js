// What is known of one leg, and the state that this puts it in.

/** @import { Approval, RunEvent } from "../types.js" */
import { clipped, revealed, words } from "../format.js";
import { pretty } from "../json.js";
import { status } from "../ui/parts.js";

/**
 * A request that comes `via` a sub-agent is about that agent's call, and not the leg's own.
 * @typedef {object} Request
 * @property {string} id
 * @property {string} tool
 * @property {string} status
 * @property {Record<string, unknown>} asked
 * @property {string} [via]
 * @property {boolean} [edited]
 * @property {string | null} [by]
 * @property {string | null} [reason]
 */

/** @typedef {{ id: string, kind: string, status: string, via?: string }} Pause */
/** @typedef {ReturnType<typeof legRecord>} Leg */

/** @type {Record<string, [tone: string, label: string]>} */
const OUTCOMES = {
  ok: ["done", "Done"],
  error: ["failed", "Failed"],
  declined: ["failed", "Declined"],
  invalid: ["failed", "Invalid"],
  denied: ["denied", "Denied"],
  skipped: ["cancelled", "Skipped"],
  interrupted: ["stopped", "Interrupted"],
  unknown: ["unknown", "Outcome unknown"],
};

/** @type {Record<string, string>} */
const PAUSES = { question: "Needs an answer", sign_in: "Needs a sign-in", timer: "Sleeping" };

export function legRecord() {
  const leg = {
    tool: "",
    /** @type {Record<string, unknown>} */
    arguments: {},
    /** @type {Request[]} */
    requests: [],
    /** @type {Pause[]} */
    pauses: [],
    /** @type {RunEvent | undefined} */
    started: undefined,
    /** @type {RunEvent | undefined} */
    finished: undefined,
    isRunning: false,
    apply,
    noteDecision,
    noteWaits,
    /** @returns {boolean} */
    isUndecided: () => leg.requests.some(isOpen),
    /** @returns {boolean} */
    isHeld: () => leg.requests.some(isOpen) || leg.pauses.some(isOpen),
  };

  /** @param {RunEvent} event */
  function apply(event) {
    const { type, via, tool } = event;
    if (!via) Object.assign(leg, { tool: tool ?? leg.tool, arguments: event.arguments ?? leg.arguments });
    // A sub-agent goes on by itself, and a tool only when it is started.
    leg.isRunning = type === "leg.started" || (Boolean(via) && /decided|resumed/.test(type));
    if (type === "approval.requested") {
      leg.requests.push({ id: event.approval.id, tool, via, asked: event.arguments, status: "open" });
    } else if (type === "approval.decided") {
      const { decision, edited, by, reason } = event;
      Object.assign(withId(leg.requests, event.approval) ?? {}, { status: decision, edited, by, reason });
    } else if (type === "leg.paused") {
      leg.pauses.push({ id: event.wait, kind: event.kind, via, status: "open" });
    } else if (type === "leg.resumed") {
      Object.assign(withId(leg.pauses, event.wait) ?? {}, { status: event.status });
    } else if (type === "leg.started") {
      leg.started = event;
    } else if (type === "leg.finished") {
      leg.finished = event;
      for (const one of leg.requests.filter(isOpen)) one.status = "closed";
      for (const one of leg.pauses.filter(isOpen)) one.status = "closed";
    }
  }

  /** @param {Approval} approval */
  function noteDecision({ id, status, edited, by, reason }) {
    const request = withId(leg.requests, id);
    if (!request || !isOpen(request)) return;
    Object.assign(request, { status, edited: Boolean(edited), by, reason });
    if (edited && !request.via) leg.arguments = edited;
  }

  /** @param {string[]} ids Of all that the run still waits for. */
  function noteWaits(ids) {
    for (const one of leg.pauses) if (isOpen(one) && !ids.includes(one.id)) one.status = "over";
  }

  return leg;
}

/** @param {{ status: string }} wait */
const isOpen = ({ status }) => status === "open";

/** @template {{ id: string }} T @param {T[]} all @param {string} id */
const withId = (all, id) => all.find((one) => one.id === id);

/** @param {string} outcome */
export const outcomeInWords = (outcome) => OUTCOMES[outcome]?.[1] ?? words(outcome);

/** @param {string} outcome */
export const outcomeStatus = (outcome) => status(OUTCOMES[outcome]?.[0] ?? outcome, outcomeInWords(outcome));

/** @param {Leg} leg */
export function legStatus({ requests, pauses, finished, isRunning }) {
  const [request, pause] = [requests.findLast(({ via }) => !via), pauses.findLast(({ via }) => !via)];
  if (finished) {
    // The model is told of all these as a denial or an error, but nobody denied and nothing broke.
    const unmet = ["error", "declined"].includes(finished.outcome) && pause?.status;
    if (request?.status === "expired" || unmet === "expired") return status("expired");
    if (request?.status === "closed") return status("closed", "Not decided");
    if (unmet === "declined" && pause?.kind !== "result") return status("closed", "Declined");
    return outcomeStatus(finished.outcome);
  }
  if (requests.some(isOpen)) return status("waiting", "Needs approval");
  const waiting = pauses.find(isOpen);
  if (waiting) return status("waiting", PAUSES[waiting.kind] ?? "Waiting");
  if (isRunning) return status("running");
  if (!request || pause) return status("queued");
  return request.status === "approved" ? status("queued", "Approved") : status(request.status);
}

/** Such as "amount: 80 → 20.5", for each argument that an approver changed. @param {Leg} leg */
export function changedArguments({ requests, arguments: now }) {
  const asked = requests.find(({ edited, via }) => edited && !via)?.asked;
  if (!asked) return [];
  const shown = (/** @type {unknown} */ value) => (value === undefined ? "none" : clipped(pretty(value), 80));
  const [before, after] = [new Map(Object.entries(asked)), new Map(Object.entries(now))];
  return [...new Set([...before.keys(), ...after.keys()])]
    .filter((name) => JSON.stringify(before.get(name)) !== JSON.stringify(after.get(name)))
    .map((name) => revealed(`${name}: ${shown(before.get(name))} → ${shown(after.get(name))}`));
}
