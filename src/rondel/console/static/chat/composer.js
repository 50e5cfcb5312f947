// Where a message is written. It is emptied only once the server has stored the message.

import { fill, h } from "../dom.js";
import { button, form } from "../ui/controls.js";
import { attachments } from "./attachments.js";

/** @typedef {(text: string, files: File[]) => Promise<void>} Post */

/**
 * @param {object} options
 * @param {string} options.agent
 * @param {string} options.draft
 * @param {(text: string) => void} options.onDraft
 * @param {Post} options.onSend
 * @param {Post} options.onSteer
 * @param {() => unknown} options.onStop
 */
export function composer({ agent, draft, onDraft, onSend, onSteer, onStop }) {
  const text = h(
    "textarea",
    { rows: 1, dir: "auto", "aria-label": "Message", placeholder: `Message ${agent}` },
    draft,
  );
  const picker = h("input", { type: "file", multiple: true, hidden: true });
  const send = button("Send", null, { look: "primary bare round", icon: "send" });
  const stop = button("Stop", onStop, { look: "ink bare round", icon: "stop" });
  const steer = button("Steer", () => submit(onSteer).then(() => text.focus()), { look: "small" });
  steer.title = "Give this to the run that is under way, without waiting for its answer";
  const attach = button("Attach files", () => picker.click(), { look: "quiet bare round", icon: "attach" });
  const attached = attachments((problem) => {
    fill(/** @type {Element} */ (element.querySelector(".problem")), problem || null);
    changed();
    text.focus();
  });
  const box = h(
    "div",
    { class: "composer-box" },
    attached.element,
    h("div", { class: "composer-row" }, attach, text, steer, stop, send),
  );
  const element = form("composer", () => submit(onSend), box, picker);
  let busy = false;

  const isEmpty = () => !text.value.trim() && !attached.files().length;

  function changed() {
    onDraft(text.value);
    draw();
  }

  function draw() {
    const stopHadFocus = document.activeElement === stop;
    stop.hidden = !busy;
    send.hidden = busy && isEmpty();
    steer.hidden = !busy || isEmpty();
    send.ariaDisabled = `${isEmpty()}`;
    if (stopHadFocus && !busy) text.focus();
    if (!text.isConnected) return;
    text.style.height = "auto";
    text.style.height = `${text.scrollHeight}px`;
  }

  /** @param {Post} post */
  async function submit(post) {
    if (isEmpty()) return;
    const [sent, files] = [text.value, attached.files()];
    await post(sent.trim(), files);
    if (text.value.startsWith(sent)) text.value = text.value.slice(sent.length);
    attached.drop(files);
  }

  /** For a message that turns out to have arrived. One that was edited since is a new one. @param {string} sent */
  function confirm(sent) {
    const isSame = text.value.trim() === sent;
    if (isSame) text.value = "";
    attached.drop(isSame ? attached.files() : []);
  }

  text.addEventListener("input", changed);
  text.addEventListener("keydown", (event) => {
    // On a touch keyboard, Enter is the only way to a new line.
    if (
      event.key !== "Enter" ||
      event.shiftKey ||
      event.isComposing ||
      matchMedia("(pointer: coarse)").matches
    )
      return;
    event.preventDefault();
    element.requestSubmit();
  });
  text.addEventListener("paste", (event) => {
    // A copy from a spreadsheet or a document brings a picture of its text along.
    const data = event.clipboardData;
    if (data?.files.length && !data.getData("text/plain")) attached.add(data.files);
  });
  picker.addEventListener("change", () => {
    attached.add(picker.files ?? []);
    picker.value = "";
  });
  draw();
  requestAnimationFrame(draw);

  /** @param {boolean} answering */
  function setBusy(answering) {
    busy = answering;
    draw();
  }

  return { element, setBusy, confirm, attach: attached.add, focus: () => text.focus() };
}
