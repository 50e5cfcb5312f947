// Buttons and fields.

/** @import { Child } from "../dom.js" */
/** @import { IconName } from "./icons.js" */
import { isAbort } from "../api.js";
import { fill, h, newId } from "../dom.js";
import { icon } from "./icons.js";

const TOAST_MS = 6_000;
let toastTimer = 0;

/** @param {string} message */
export function toast(message) {
  const place = /** @type {HTMLElement} */ (document.getElementById("toast"));
  fill(place, h("p", {}, message));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => fill(place), TOAST_MS);
}

/** @param {unknown} error */
export function messageOf(error) {
  return error instanceof Error ? error.message : `${error}`;
}

/**
 * Does the work once at a time. `disabled` would drop the keyboard's focus, so it is only marked as busy.
 * @param {HTMLElement} element @param {() => unknown} work @param {(message: string) => void} report
 */
async function attempt(element, work, report) {
  if (element.hasAttribute("aria-busy")) return;
  element.setAttribute("aria-busy", "true");
  try {
    await work();
  } catch (error) {
    if (!isAbort(error)) report(messageOf(error));
  } finally {
    element.removeAttribute("aria-busy");
  }
}

/**
 * Without `onClick`, it submits its form. Of the `look`, "bare" shows only the icon.
 * @param {string} label
 * @param {(() => unknown) | null} onClick
 * @param {{ look?: string, icon?: IconName }} options
 */
export function button(label, onClick, { look = "", icon: name } = {}) {
  const bare = look.includes("bare") && label;
  const element = h(
    "button",
    { type: onClick ? "button" : "submit", class: `button ${look}`, "aria-label": bare, title: bare },
    name && icon(name),
    !bare && label,
  );
  if (onClick) element.addEventListener("click", () => attempt(element, onClick, toast));
  return element;
}

/**
 * A failure is shown in the form, and what was typed stays.
 * @param {string} kind
 * @param {() => unknown} onSubmit
 * @param {Child[]} children
 */
export function form(kind, onSubmit, ...children) {
  const problem = h("p", { class: "problem", role: "alert" });
  const element = h("form", { class: kind }, ...children, problem);
  element.addEventListener("submit", (event) => {
    event.preventDefault();
    fill(problem);
    attempt(element, onSubmit, (message) => fill(problem, message));
  });
  return element;
}

/** @param {Child} label @param {HTMLElement} control @param {Child} [hint] */
export function field(label, control, hint) {
  control.id = newId();
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    "div",
    { class: "field" },
    h("label", { for: control.id }, label),
    control,
    hint ? h("p", { class: "hint", id: `${control.id}-hint` }, hint) : null,
  );
}

/** @param {string | null | undefined} value @param {Record<string, unknown>} attributes */
export function input(value, attributes = {}) {
  const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  return h("input", { class: "control", type: "text", value: value ?? "", ...plain, ...attributes });
}

/** @param {string} value @param {Record<string, unknown>} attributes */
export function textarea(value, attributes = {}) {
  const rows = Math.min(14, Math.max(2, value.split("\n").length));
  return h("textarea", { class: "control", rows, dir: "auto", ...attributes }, value);
}

/**
 * @param {string[][]} options Each is a value and its label.
 * @param {string | undefined} chosen
 * @param {Record<string, unknown>} attributes
 */
export function select(options, chosen, attributes = {}) {
  return h(
    "select",
    { class: "control", ...attributes },
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label ?? value)),
  );
}

/**
 * One of a few, side by side.
 * @param {string} label
 * @param {string[][]} options
 * @param {string} chosen
 * @param {(value: string) => void} onChange
 */
export function segments(label, options, chosen, onChange) {
  const name = newId();
  return h(
    "div",
    { class: "segments", role: "radiogroup", "aria-label": label },
    options.map(([value, text]) => {
      const radio = { type: "radio", name, checked: value === chosen, onchange: () => onChange(value) };
      return h("label", {}, h("input", radio), h("span", {}, text));
    }),
  );
}

/** @param {string} label @param {() => string} text */
export function copyButton(label, text) {
  const copy = async () => {
    if (!navigator.clipboard) throw new Error("Your browser allows copying only over HTTPS.");
    await navigator.clipboard.writeText(text());
    toast("Copied.");
  };
  return button(label, copy, { look: "quiet bare small", icon: "copy" });
}
