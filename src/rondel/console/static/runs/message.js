// The message that started a run, with its files.

/** @import { Run, StoredFile } from "../types.js" */
import { path } from "../api.js";
import { fill, h } from "../dom.js";
import { clipped, count } from "../format.js";
import { button } from "../ui/controls.js";
import { icon } from "../ui/icons.js";

const FOLDED_CHARS = 1_500;

/** @param {Run} run @param {StoredFile} file */
export const fileAddress = (run, file) => path`v1/runs/${run.id}/files/${file.id}`;

/** @param {string} type */
export const isImage = (type) => /^image\/(png|jpeg|gif|webp)$/.test(type);

/** @param {Run} run */
export function message(run) {
  const files = (run.files ?? []).map((file) => {
    const [href, name] = [fileAddress(run, file), file.name ?? "File"];
    const shown = isImage(file.media_type)
      ? h("a", { class: "thumbnail", href, target: "_blank" }, h("img", { src: href, alt: name }))
      : h("a", { class: "chip", href, download: true }, icon("file"), h("span", {}, name));
    return h("li", {}, shown);
  });
  return [
    run.trigger === "reminder" && h("p", { class: "hint" }, "Reminder"),
    files.length > 0 && h("ul", { class: "chips", "aria-label": "Attached files" }, files),
    run.input === null && h("p", { class: "said muted" }, "This message has been erased."),
    run.input ? folded(run.input) : null,
  ];
}

/** @param {string} text */
function folded(text) {
  const element = h(
    "div",
    { class: "said verbatim", dir: "auto", tabindex: -1 },
    clipped(text, FOLDED_CHARS),
  );
  const unfold = () => {
    fill(element, text);
    element.focus({ preventScroll: true });
  };
  if (text.length > FOLDED_CHARS) {
    element.append(
      h("p", {}, button(`Show all ${count(text.length)} characters`, unfold, { look: "small" })),
    );
  }
  return element;
}
