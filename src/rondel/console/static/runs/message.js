// The message that started a run, and those that joined it, with their files.

/** @import { Run, StoredFile } from "../types.js" */
import { path } from "../api.js";
import { fill, h } from "../dom.js";
import { clipped, count, plural } from "../format.js";
import { button } from "../ui/controls.js";
import { icon } from "../ui/icons.js";

const FOLDED_CHARS = 1_500;

/** @param {{ id: string }} run @param {StoredFile} file */
export const fileAddress = (run, file) => path`v1/runs/${run.id}/files/${file.id}`;

/** @param {string} type */
export const isImage = (type) => /^image\/(png|jpeg|gif|webp)$/.test(type);

/**
 * Only a picture is shown in the page. Anything else, HTML and SVG too, is a download.
 * @param {{ id: string }} run
 * @param {StoredFile[]} files
 * @param {string} label
 */
function fileList(run, files, label) {
  const items = files.map((file) => {
    const [href, name] = [fileAddress(run, file), file.name ?? "File"];
    const size = file.size !== undefined && h("small", { class: "muted" }, bytes(file.size));
    const shown = isImage(file.media_type)
      ? h("a", { class: "thumbnail", href, target: "_blank" }, h("img", { src: href, alt: name }))
      : h("a", { class: "chip", href, download: true }, icon("file"), h("span", {}, name), size);
    return h("li", {}, shown);
  });
  return items.length > 0 && h("ul", { class: "chips", "aria-label": label }, items);
}

/** @param {Run} run */
export const outputs = (run) => fileList(run, run.outputs, "Files from the agent");

/** @param {number} size */
function bytes(size) {
  if (size < 1_000) return plural(size, "byte");
  return size < 999_500 ? `${Math.round(size / 1e3)} kB` : `${(size / 1e6).toFixed(1)} MB`;
}

/** @param {Pick<Run, "id" | "input" | "files" | "trigger">} run */
export function message(run) {
  return [
    run.trigger === "reminder" && h("p", { class: "hint" }, "Reminder"),
    fileList(run, run.files ?? [], "Attached files"),
    run.input === null && h("p", { class: "said muted" }, "This message has been erased."),
    run.input ? folded(run.input) : null,
  ];
}

/** The person's steering, and their answers under the questions. @param {Run} run */
export function followUps(run) {
  return (run.follow_ups ?? []).flatMap(({ text, question, files, unread }) => [
    question && h("p", { class: "verbatim", dir: "auto" }, question),
    h(
      "div",
      { class: "asked" },
      fileList(run, files ?? [], "Attached files"),
      text && folded(text),
      unread && h("p", { class: "hint" }, "Not read yet"),
    ),
  ]);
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
