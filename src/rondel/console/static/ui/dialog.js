// Modal dialogs. The browser holds the focus inside, closes them on Escape, and gives the focus back.

/** @import { Child } from "../dom.js" */
import { isAbort } from "../api.js";
import { h, newId } from "../dom.js";
import { button, form, messageOf, toast } from "./controls.js";

/** @param {string} title @param {Child[]} children */
export function dialog(title, ...children) {
  const id = newId();
  const close = button("Close", () => element.close(), { look: "quiet bare", icon: "close" });
  const element = h(
    "dialog",
    { class: "dialog", "aria-labelledby": id, onclose: () => element.remove() },
    h("div", { class: "dialog-head" }, h("h2", { id }, title), close),
    ...children,
  );
  document.body.append(element);
  element.showModal();
  return element;
}

/**
 * It closes once `act` has worked.
 * @param {string} title
 * @param {{ label: string, look?: string, dismiss?: string, act: () => unknown }} action
 * @param {Child[]} children
 */
export function ask(title, { label, look = "primary", dismiss = "Cancel", act }, ...children) {
  const submit = async () => {
    cancel.ariaDisabled = "true"; // A request that has been sent cannot be called back.
    try {
      await act();
      element.close();
    } catch (error) {
      if (element.open || isAbort(error)) throw error;
      toast(messageOf(error));
    } finally {
      cancel.ariaDisabled = null;
    }
  };
  /** @type {HTMLElement} */
  const cancel = button(dismiss, () => cancel.ariaDisabled || element.close());
  const actions = h("div", { class: "actions end" }, cancel, button(label, null, { look }));
  const element = dialog(title, form("stack", submit, ...children, actions));
  /** @type {HTMLElement} */ (element.querySelector(".control") ?? cancel).focus();
  return element;
}

export function closeDialogs() {
  for (const open of document.querySelectorAll("dialog")) open.close();
}
