// A tool's preview. A unified diff gets colours and line numbers.

import { h } from "../dom.js";
import { count, revealed } from "../format.js";
import { button } from "../ui/controls.js";
import { code } from "../ui/parts.js";

const HUNK = /^@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@/m;
const FIRST_LINES = 2_000;

/** @param {string} text */
export function preview(text) {
  if (!HUNK.test(text)) return code(revealed(text));
  const lines = numbered(revealed(text).replace(/\n$/, "").split("\n"));
  const total = (/** @type {string} */ kind) => count(lines.filter((line) => line.kind === kind).length);
  const body = h("div", { class: "diff-lines", tabindex: 0 }, lines.slice(0, FIRST_LINES).map(row));
  const rest = button(`Show all ${count(lines.length)} lines`, showRest, { look: "small" });

  function showRest() {
    for (const line of lines.slice(FIRST_LINES)) body.append(row(line));
    body.focus();
    rest.remove();
  }

  const sums = [
    h("span", { class: "added" }, `${total("added")} added`),
    h("span", { class: "removed" }, `${total("removed")} removed`),
  ];
  return h(
    "div",
    { class: "diff" },
    h("div", { class: "diff-head" }, sums, lines.length > FIRST_LINES && rest),
    body,
  );
}

/** @typedef {{ kind: string, text: string, before?: number, after?: number }} Line */

/** @param {string[]} lines @returns {Line[]} */
function numbered(lines) {
  let [before, after, inHunk] = [0, 0, false];
  return lines.map((text) => {
    const hunk = text.match(HUNK);
    if (hunk?.index === 0) {
      [before, after, inHunk] = [Number(hunk[1]), Number(hunk[2]), true];
    } else if (inHunk) {
      if (text[0] === "+") return { kind: "added", text, after: after++ };
      if (text[0] === "-") return { kind: "removed", text, before: before++ };
      if (text[0] === " ") return { kind: "same", text, before: before++, after: after++ };
    }
    return { kind: "note", text };
  });
}

/** @param {Line} line */
function row({ kind, text, before, after }) {
  const numbers = [before, after].map((number) => h("span", { "aria-hidden": "true" }, number));
  return h("div", { class: `diff-line ${kind}` }, numbers, h("span", {}, text));
}
