// A run's legs, as its events tell of them.

/** @import { RunEvent } from "../types.js" */
import { sourcesInWords } from "../approvals/sources.js";
import { fill, h } from "../dom.js";
import { clipped, duration, revealed } from "../format.js";
import { isObject, pretty } from "../json.js";
import { link } from "../router.js";
import { code, facts, status } from "../ui/parts.js";

/** @type {Record<string, string[]>} */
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

/** @param {{ showChildren: boolean }} options An end user may not open a sub-agent's run. */
export function legList({ showChildren }) {
  const element = h("ul", { class: "legs", "aria-label": "Tool calls" });
  /** @type {Map<string, ReturnType<typeof legRow>>} */
  const rows = new Map();

  /** @param {RunEvent} event */
  function apply(event) {
    if (event.type === "context.compacted") element.append(compactionRow(event));
    if (!/^(leg|approval)\./.test(event.type) || !event.leg) return;
    const row = rows.get(event.leg) ?? legRow(showChildren);
    if (!rows.has(event.leg)) element.append(row.element);
    rows.set(event.leg, row);
    row.apply(event);
  }

  return { element, apply, size: () => rows.size };
}

/** @param {RunEvent} event */
function compactionRow({ summarised, summary, kept, error }) {
  const heading = h(
    "summary",
    {},
    h("span", { class: "leg-gist" }, "Older messages left the window to make room"),
    summarised ? status("done", "Summarised") : status("stopped", "Not summarised"),
  );
  const told = facts("stacked", [
    ["Why", error],
    ["Summary", summary ? code(summary) : null],
    ["Kept exactly", kept ? code(kept) : null],
  ]);
  return h("li", {}, h("details", {}, heading, h("div", { class: "leg-body" }, told)));
}

/** @param {boolean} showChildren */
function legRow(showChildren) {
  const [summary, body] = [h("summary"), h("div", { class: "leg-body" })];
  const details = h("details", { ontoggle: drawBody }, summary, body);
  /** @type {Record<string, any>} */
  const leg = {};

  /** @param {RunEvent} event */
  function apply(event) {
    // A request that comes `via` a sub-agent is about that agent's call, and not this leg's own.
    if (!event.via) Object.assign(leg, { tool: event.tool, arguments: event.arguments ?? leg.arguments });
    if (event.type === "approval.requested") leg.state = ["waiting", "Needs approval"];
    if (event.type === "approval.decided")
      Object.assign(leg, { state: ["running", "Running"], decided: event });
    if (event.type === "leg.paused") leg.state = ["waiting", "Waiting"];
    if (event.type === "leg.started") Object.assign(leg, { state: ["running", "Running"], started: event });
    if (event.type === "leg.finished")
      Object.assign(leg, { state: OUTCOMES[event.outcome], finished: event });
    const [tone, label] = leg.state ?? ["done", "Finished"];
    const took = leg.started && leg.finished && Date.parse(leg.finished.at) - Date.parse(leg.started.at);
    fill(
      summary,
      h("code", {}, leg.tool),
      h("span", { class: "leg-gist" }, gist(leg.arguments)),
      took >= 1 && h("span", { class: "leg-time" }, duration(took)),
      status(tone, label),
    );
    drawBody();
  }

  function drawBody() {
    if (!details.open) return;
    const [child, result] = [showChildren && leg.started?.child, leg.finished?.result];
    fill(
      body,
      facts("stacked", [
        ["Decision", leg.decided && decision(leg.decided)],
        ["Standing approval", leg.started?.standing],
        ["Untrusted text", leg.finished?.untrusted && ["From ", sourcesInWords(leg.finished.untrusted)]],
        ["Arguments", code(revealed(pretty(leg.arguments ?? {})))],
        ["Result", result ? code(result) : null],
        ["Sub-agent", child && h("a", { href: link("runs", child) }, "Open its run")],
      ]),
    );
  }

  return { element: h("li", {}, details), apply };
}

/** @param {RunEvent} event */
function decision({ decision, by, reason, arguments: edited }) {
  return `The request was ${decision}${edited ? " with changes" : ""}${by ? ` by ${by}` : ""}. ${reason ?? ""}`;
}

/** Arguments on one line. @param {unknown} given */
export function gist(given) {
  const pairs = Object.entries(isObject(given) ? given : {});
  return revealed(
    clipped(pairs.map(([name, value]) => `${name}: ${clipped(pretty(value), 80)}`).join(", "), 200),
  );
}
