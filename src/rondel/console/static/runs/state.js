// What a run's status and flags mean.

/** @import { Run } from "../types.js" */
import { words } from "../format.js";
import { notice, status, tag } from "../ui/parts.js";

export const STATUSES = ["queued", "running", "waiting", "done", "stopped", "refused", "cancelled", "failed"];

/** @type {Record<string, string>} */
const CAPS = {
  passes: "its budget of passes ran out",
  tokens: "its budget of tokens ran out",
  usd: "its budget of dollars ran out",
  seconds: "its time ran out",
  repeated_failure: "the same tool call kept failing",
  spend_cap: "a spend cap was reached",
  batch: "its batch's budget ran out",
};

/** @type {Record<string, string>} */
const FLAGS = {
  injection: "Suspected injection",
  identifier: "Personal identifier",
  leak: "Leak redacted",
  untrusted: "Read untrusted text",
};

/** @param {Run} run */
export const isLive = (run) => run.status === "queued" || run.status === "running";

/** A paused run may stay so for hours, and a browser has too few connections to hold one for it. @param {Run} run */
export const isWorthStreaming = (run) => isLive(run) && !run.paused;

/** @param {Run} run */
export const statusOf = (run) => status(run.paused ? "paused" : run.status);

/** Why a queued run does not start, where that is known. Only staff are given an `error`. @param {Run} run */
export function whyQueued(run) {
  if (run.status !== "queued") return null;
  return run.error ?? (run.paused ? "The agent is paused. The run goes on when it is resumed." : null);
}

/** @param {Run} run */
export const hasEnded = (run) => !isLive(run) && run.status !== "waiting";

/** @param {Run} run */
export const canRetry = (run) =>
  ["failed", "stopped", "cancelled"].includes(run.status) && run.input !== null;

/** With a mark on a fork or a retry, which has the same message as its earlier run. @param {Run} run */
export function flags(run) {
  const tags = run.flags.map((flag) =>
    tag(FLAGS[flag] ?? words(flag), flag === "silent" ? undefined : "warn"),
  );
  return [run.fork && tag("Fork", "accent"), run.retry_of && tag("Retry"), tags];
}

/** What a reader must know of how the run ended. @param {Run} run */
export function ending(run) {
  const cap = CAPS[run.reason ?? ""];
  const doubt = "A tool was interrupted and may have taken effect. Check before you try again.";
  const isCut = run.flags.includes("cut_off");
  const lacks = run.partial_output ? "The answer is unfinished" : "There is no answer";
  return [
    isCut &&
      notice("warn", `This answer was cut off, because ${cap ?? "it reached the limit on its length"}.`),
    run.status === "done" && cap && !isCut
      ? notice("", `This answer may be incomplete, because ${cap}.`)
      : null,
    run.status === "stopped" &&
      notice("warn", `${lacks}, because ${cap ?? "a limit was reached"}. ${run.error ?? ""}`.trim()),
    run.flags.includes("silent") && notice("", "Nothing to report."),
    run.status === "cancelled" &&
      notice(
        "",
        run.partial_output ? "Stopped before the answer was finished." : "Stopped before it had an answer.",
      ),
    run.status === "refused" && notice("warn", run.error ?? "This message was refused."),
    run.status === "failed" && notice("danger", run.error ?? "The run failed."),
    run.flags.includes("outcome_unknown") && notice("warn", doubt),
    run.flags.includes("images_dropped") && notice("warn", "The agent could not see some of the images."),
    run.flags.includes("files_dropped") && notice("warn", "A file that one of the calls made was left out."),
  ];
}
