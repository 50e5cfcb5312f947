// The files that are to go with the next message.

import { fill, h } from "../dom.js";
import { isImage } from "../runs/message.js";
import { button } from "../ui/controls.js";
import { icon } from "../ui/icons.js";

// The server's limits, with its default size for a request less what base64 adds. It has the last word.
const MOST_FILES = 20;
const IMAGE_BYTES = 5_000_000;
const ALL_BYTES = 22_000_000;

/** @param {(problem: string) => void} onChange */
export function attachments(onChange) {
  const element = h("ul", { class: "chips", "aria-label": "Files to attach" });
  /** @type {File[]} */
  let files = [];

  /** @param {File[]} kept */
  function set(kept, problem = "") {
    files = kept;
    const chips = files.map((file) => {
      const without = () => set(files.filter((other) => other !== file));
      const remove = button(`Remove ${file.name}`, without, { look: "quiet bare small", icon: "close" });
      return h("li", { class: "chip removable" }, icon("file"), h("span", {}, file.name), remove);
    });
    fill(element, chips);
    onChange(problem);
  }

  /** @param {Iterable<File>} given */
  function add(given) {
    const [kept, problems] = [[...files], new Set()];
    for (const file of given) {
      const problem = refusal(file, kept);
      if (problem) problems.add(problem);
      else kept.push(file);
    }
    set(kept, [...problems].join(" "));
  }

  /** @param {File[]} sent */
  const drop = (sent) => set(files.filter((file) => !sent.includes(file)));
  return { element, add, drop, files: () => files };
}

/** @param {File} file @param {File[]} others */
function refusal(file, others) {
  if (others.length >= MOST_FILES) return `A message may have at most ${MOST_FILES} files.`;
  if (isImage(file.type) && file.size > IMAGE_BYTES) return `${file.name} is over 5 MB. Scale it down.`;
  const bytes = others.reduce((sum, other) => sum + other.size, file.size);
  return bytes > ALL_BYTES ? `${file.name} would take this message's files over 22 MB.` : null;
}

/** As the API takes it. @param {File} file */
export function encoded(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. Attach it again.`));
    reader.onload = () => {
      const data = file.size ? `${reader.result}`.split(",").at(-1) : "";
      resolve({ data, name: file.name || null, media_type: file.type || "application/octet-stream" });
    };
    reader.readAsDataURL(file);
  });
}
