// Where a run's untrusted text came from, and which of a call's values came from that text.

/** @import { Approval } from "../types.js" */
import { h } from "../dom.js";
import { revealed } from "../format.js";
import { notice } from "../ui/parts.js";

/** The sources that have no name. @type {Record<string, string>} */
const UNNAMED = {
  file: "an attached file",
  history: "earlier answers that came with the message",
  reminder: "a reminder that was set after such text",
  workspace: "a file that was saved after such text",
};

/** A source is such as "tool:fetch", or "file". @param {string[]} sources */
export function sourcesInWords(sources) {
  return sources.map((source, place) => {
    const [kind, ...name] = source.split(":");
    const named = name.length ? [`the ${kind} `, h("code", {}, revealed(name.join(":")))] : UNNAMED[kind];
    return [place > 0 && ", ", named];
  });
}

/** @param {Approval} approval */
export function sourcesNotice({ sources }) {
  if (!sources.length) return null;
  return notice("warn", "Untrusted text from ", sourcesInWords(sources), " may have steered this call.");
}

/** To stand under the argument's value. @param {Approval} approval @param {string} name */
export function valuesFromSources({ from_sources: found }, name) {
  return found
    .filter(({ argument }) => argument === name)
    .map(({ value, source }) =>
      h(
        "p",
        { class: "from-source" },
        h("mark", {}, h("bdi", {}, revealed(value))),
        " came from ",
        sourcesInWords([source]),
        ", not from the person.",
      ),
    );
}
