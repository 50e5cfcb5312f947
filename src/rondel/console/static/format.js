// Numbers, times and names as people read them.

import { h } from "./dom.js";

const LOCALE = "en";
const whole = new Intl.NumberFormat(LOCALE);
const short = new Intl.NumberFormat(LOCALE, { notation: "compact", maximumFractionDigits: 1 });
const cents = new Intl.NumberFormat(LOCALE, { style: "currency", currency: "USD" });
const small = new Intl.NumberFormat(LOCALE, {
  style: "currency",
  currency: "USD",
  maximumSignificantDigits: 2,
});
const exact = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const date = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });
// Some scripts and emoji need a joiner or a selector after a character of their own, so those stay.
const UNSEEN =
  /(?![\t\n\r]|(?<=[^\p{ASCII}\p{DI}])\ufe0f|(?<=[^\p{ASCII}\p{DI}]\ufe0f?)(?:\u200c|\u200d))[\p{Cc}\p{Cf}\p{DI}]/gu;
const relative = new Intl.RelativeTimeFormat(LOCALE);

/** @param {number} value */
export const count = (value) => (value < 100_000 ? whole : short).format(value);

/** @param {number} value @param {string} one @param {string} many */
export const plural = (value, one, many = `${one}s`) => `${count(value)} ${value === 1 ? one : many}`;

/** Null is a model without a price. @param {string | number | null} usd */
export function dollars(usd) {
  if (usd === null) return "No price";
  return (Number(usd) > 0 && Number(usd) < 0.01 ? small : cents).format(Number(usd));
}

/** @param {number} part @param {number} all */
export const percent = (part, all) => (all ? `${Math.round((100 * part) / all)}%` : "–");

/** @param {number} ms */
export function duration(ms) {
  if (ms < 1_000) return `${Math.round(ms)} ms`;
  return ms < 120_000 ? `${(ms / 1_000).toFixed(1)} s` : `${Math.round(ms / 60_000)} min`;
}

/** "outcome_unknown" becomes "Outcome unknown". @param {string} name */
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

/** @param {string} text @param {number} most */
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);

/** Characters that hide or reorder text are spelled out, for whoever approves it. @param {string} text */
export function revealed(text) {
  return text.replace(UNSEEN, (mark) => {
    return `⟨U+${mark.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}⟩`;
  });
}

/** @param {{ user: string | null, tenant: string | null }} who */
export function whose({ user, tenant }) {
  return (user ?? "No user") + (tenant && tenant !== "default" ? ` at ${tenant}` : "");
}

/**
 * On the clock of a schedule's own zone.
 * @param {string} iso
 * @param {string} timeZone
 */
export function momentIn(iso, timeZone) {
  return new Date(iso).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "long", timeZone });
}

/** @param {string} iso */
export const moment = (iso) => exact.format(new Date(iso));

/** Such as "5 minutes ago". `refreshTimes` keeps it true. @param {string} iso */
export function time(iso) {
  return h("time", { datetime: iso, title: moment(iso), "data-relative": true }, fromNow(iso));
}

export function refreshTimes() {
  for (const element of document.querySelectorAll("time[data-relative]")) {
    element.textContent = fromNow(element.getAttribute("datetime") ?? "");
  }
}

/** @param {string} iso */
function fromNow(iso) {
  const minutes = (Date.parse(iso) - Date.now()) / 60_000;
  const size = Math.abs(minutes);
  if (size < 1) return minutes > 0.1 ? "in a moment" : "just now";
  if (size < 59.5) return relative.format(Math.round(minutes), "minute");
  if (size < 36 * 60) return relative.format(Math.round(minutes / 60), "hour");
  return size < 14 * 1440 ? relative.format(Math.round(minutes / 1440), "day") : date.format(new Date(iso));
}
