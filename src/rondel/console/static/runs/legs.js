// A run's legs, as its events tell of them.

/** @import { Approval, RunEvent } from "../types.js" */
import { sourcesInWords } from "../approvals/sources.js";
import { fill, h } from "../dom.js";
import { clipped, duration, revealed } from "../format.js";
import { isObject, pretty } from "../json.js";
import { link } from "../router.js";
import { code, facts, status, tag } from "../ui/parts.js";
import { changedArguments, legRecord, legStatus } from "./leg.js";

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
    row.leg.apply(event);
    row.draw();
  }

  /**
   * The journal learns of a decision or an answer only when the run goes on, which may be much later.
   * @param {(leg: ReturnType<typeof legRecord>) => void} tell
   */
  function amend(tell) {
    for (const row of rows.values()) {
      if (!row.leg.isHeld()) continue;
      tell(row.leg);
      row.draw();
    }
  }

  return {
    element,
    apply,
    size: () => rows.size,
    isUndecided: () => [...rows.values()].some(({ leg }) => leg.isUndecided()),
    /** @param {Approval[]} approvals */
    noteDecisions: (approvals) => amend((leg) => approvals.forEach(leg.noteDecision)),
    /** @param {string[]} ids Of all that the run still waits for. */
    noteWaits: (ids) => amend((leg) => leg.noteWaits(ids)),
  };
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
  const leg = legRecord();

  function draw() {
    const { started, finished } = leg;
    const took = started && finished ? Date.parse(finished.at) - Date.parse(started.at) : 0;
    const changes = changedArguments(leg);
    fill(
      summary,
      h("code", {}, leg.tool),
      h(
        "span",
        { class: "leg-gist" },
        changes.length ? clipped(changes.join(", "), 200) : gist(leg.arguments),
      ),
      leg.requests.some(({ edited }) => edited) && tag("Edited", "warn"),
      took >= 1 && h("span", { class: "leg-time" }, duration(took)),
      legStatus(leg),
    );
    drawBody();
  }

  function drawBody() {
    if (!details.open) return;
    const [child, result] = [showChildren && leg.started?.child, leg.finished?.result];
    const [decided, changes] = [
      leg.requests.filter(({ status }) => status !== "open"),
      changedArguments(leg),
    ];
    fill(
      body,
      facts("stacked", [
        ["Decision", decided.length > 0 && decided.map((one) => h("p", {}, decision(one)))],
        ["Changed", changes.length > 0 && changes.map((one) => h("p", { class: "verbatim" }, one))],
        ["Standing approval", leg.started?.standing],
        ["Untrusted text", leg.finished?.untrusted && ["From ", sourcesInWords(leg.finished.untrusted)]],
        ["Arguments", code(revealed(pretty(leg.arguments ?? {})))],
        ["Result", result ? code(result) : null],
        ["Sub-agent", child && h("a", { href: link("runs", child) }, "Open its run")],
      ]),
    );
  }

  return { element: h("li", {}, details), leg, draw };
}

/** @param {import("./leg.js").Request} request */
function decision({ status, by, reason, edited, via, tool }) {
  const request = via ? `The request to run ${tool}` : "The request";
  if (status === "expired") return `${request} expired, because nobody decided in time.`;
  if (status === "closed") return `${request} was still open when the run ended.`;
  return `${request} was ${status}${edited ? " with changes" : ""}${by ? ` by ${by}` : ""}. ${reason ?? ""}`;
}

/** Arguments on one line. @param {unknown} given */
export function gist(given) {
  const pairs = Object.entries(isObject(given) ? given : {});
  return revealed(
    clipped(pairs.map(([name, value]) => `${name}: ${clipped(pretty(value), 80)}`).join(", "), 200),
  );
}
