// A run's answer, with the sources that it cites, and the files that it hands back or changed.

/** @import { Citation, Me, Run, RunEvent } from "../types.js" */
import { get, hasStatus, path } from "../api.js";
import { h } from "../dom.js";
import { revealed, words } from "../format.js";
import { pretty } from "../json.js";
import { link, person } from "../router.js";
import { dialog } from "../ui/dialog.js";
import { markdown } from "../ui/markdown.js";
import { code, notice, tag } from "../ui/parts.js";
import { remote } from "../ui/remote.js";
import { outputs } from "./message.js";
import { ending } from "./state.js";

/** @type {Record<string, string>} */
const KINDS = { memory: "Memory", knowledge: "Knowledge", tool: "Tool result" };
/** @type {Record<string, string>} */
const CHANGE_TONES = { created: "ok", deleted: "danger" };

/** @param {Run} run @param {Me} me @param {AbortSignal} signal */
export function answer(run, me, signal) {
  /** @param {Citation} citation */
  const opens = (citation) => ({ type: "button", onclick: () => showSource(citation, run, me, signal) });

  /** @param {string} marker */
  function cite(marker) {
    const found = run.citations.find((one) => one.marker === marker);
    return found && h("button", { ...opens(found), class: "cite", "aria-label": `Source ${marker}` }, marker);
  }

  const sources = run.citations.map((one) => {
    const label = h("span", {}, one.source ?? KINDS[one.kind]);
    return h("li", {}, h("button", { ...opens(one), class: "chip" }, h("b", {}, one.marker), " ", label));
  });
  const changes = run.changes.map(({ path, kind }) => {
    return h("li", {}, tag(words(kind), CHANGE_TONES[kind]), h("code", {}, revealed(path)));
  });
  const output = run.partial_output ?? run.output;
  return [
    typeof output === "string" && h("div", { class: "prose" }, markdown(output, cite)),
    typeof output !== "string" && output !== null && code(pretty(output)),
    ending(run),
    outputs(run),
    sources.length > 0 && h("ul", { class: "chips", "aria-label": "Sources" }, sources),
    changes.length > 0 && h("ul", { class: "changes", "aria-label": "Changes" }, changes),
  ];
}

/** @param {Citation} citation @param {Run} run @param {Me} me @param {AbortSignal} signal */
function showSource(citation, run, me, signal) {
  const body = remote(signal, {
    load: (signal) => wholeSource(citation, run, signal),
    draw: ({ text, edited }) => {
      if (citation.kind === "tool") {
        const warning =
          edited && notice("warn", "Whoever made this fork wrote this. The tool did not return it.");
        return text
          ? h("div", { class: "stack" }, warning, code(text))
          : notice("", "Only staff can see what a tool returned.");
      }
      const gone =
        text === null && notice("", "The source has changed since. This is what the answer saw of it.");
      return h(
        "div",
        { class: "stack" },
        gone,
        h("blockquote", { class: "quote verbatim" }, text ?? citation.text),
      );
    },
  });
  const manage = h("a", { href: link("memory", null, person(run)) }, "Correct or delete it in Memory");
  dialog(
    `${KINDS[citation.kind]} ${citation.marker}`,
    citation.source ? h("p", { class: "hint" }, citation.source) : null,
    body.element,
    citation.kind === "memory" && me.role !== "approver" && h("p", {}, manage),
  );
}

/**
 * A citation holds only the start of its source.
 * @param {Citation} citation
 * @param {Run} run
 * @param {AbortSignal} signal
 * @returns {Promise<{ text: string | null, edited?: boolean }>}
 */
async function wholeSource({ kind, id, text }, run, signal) {
  if (kind === "tool") {
    /** @type {{ items: RunEvent[] }} */
    const { items } = await get(path`v1/runs/${run.id}/journal`, signal);
    const found = items.find((event) => event.type === "leg.finished" && event.leg === id);
    return { text: found?.result ?? text, edited: found?.edited };
  }
  if (kind !== "knowledge") return { text };
  try {
    return await get(path`v1/knowledge/passages/${id}`, signal);
  } catch (error) {
    if (hasStatus(error, 404)) return { text: null };
    throw error;
  }
}
