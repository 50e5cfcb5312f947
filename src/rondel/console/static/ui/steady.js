// Keeps a list's rows from moving under the pointer, so that a click reaches the row that it was meant for.

import { sleep } from "../timing.js";

const ROW = "li, tbody tr";
// A pointer that has lain this long is nobody's aim, and must not keep new rows out of view.
const IDLE_MS = 60_000;
const LONGEST_PRESS_MS = 2_000;

/** @param {HTMLElement} element @param {AbortSignal} signal */
export function steady(element, signal) {
  /** @type {WeakMap<Element, string>} */
  const keys = new WeakMap();
  /** @type {{ y: number, at: number } | null} */
  let pointer = null;
  /** @type {string | undefined} The row of the first click of a double click. */
  let clicked;
  let press = new AbortController();
  let [above, below] = [0, 0];
  press.abort();

  const rows = () => [...element.querySelectorAll(ROW)].filter((row) => !element.contains(outer(row)));
  /** @param {Element | undefined} row */
  const keyOf = (row) => row && (keys.get(row) ?? row.textContent ?? "");

  function scroller() {
    for (let one = /** @type {Element | null} */ (element); one; one = one.parentElement) {
      if (["auto", "scroll"].includes(getComputedStyle(one).overflowY)) return one;
    }
    return document.documentElement;
  }

  /** The rows that could be held still, the best first: from the pointer's, or from the first in view. */
  function anchors() {
    const aim = pointer && performance.now() - pointer.at < IDLE_MS ? pointer.y : null;
    const top = Math.max(0, scroller().getBoundingClientRect().top);
    const all = rows().map((row) => ({ key: keyOf(row), box: row.getBoundingClientRect() }));
    if (aim === null && !(all[0]?.box.top < top)) return [];
    const first = all.findIndex(({ box }) => box.bottom > (aim ?? top));
    if (first < 0) return all.toReversed();
    // If the pointer's row goes, those before it stay where they are, and the rest close up.
    return [all[first], ...all.slice(0, first).toReversed(), ...(first ? all.slice(first + 1) : [])];
  }

  /** Where the page cannot scroll that far, blank room makes up the rest. @param {number} by */
  function scrollBy(by) {
    const box = scroller();
    const given = Math.min(above, Math.max(0, by));
    const wanted = box.scrollTop + by - given;
    pad(above - given + (pointer ? Math.max(0, -wanted) : 0), below);
    // A short list has room to spare below it, which the padding fills first.
    if (pointer && wanted > box.scrollHeight - box.clientHeight)
      pad(above, below + wanted + box.clientHeight);
    pad(above, Math.max(0, below - Math.max(0, box.scrollHeight - box.clientHeight - wanted)));
    box.scrollTop = wanted;
  }

  /** @param {number} top @param {number} bottom */
  function pad(top, bottom) {
    [above, below] = [top, bottom];
    element.style.paddingTop = top ? `${top}px` : "";
    element.style.paddingBottom = bottom ? `${bottom}px` : "";
  }

  /** @param {() => void} redraw @param {string[]} [named] A key for each of the new rows. */
  function change(redraw, named) {
    const before = anchors();
    redraw();
    const now = rows();
    if (named?.length === now.length) for (const [at, row] of now.entries()) keys.set(row, named[at]);
    const byKey = new Map(now.map((row) => [keyOf(row), row]));
    const anchor = before.find(({ key }) => byKey.has(key));
    if (!anchor) return relax();
    const by = (byKey.get(anchor.key)?.getBoundingClientRect().top ?? 0) - anchor.box.top;
    if (Math.abs(by) >= 1) scrollBy(by);
  }

  const relax = () => pad(0, 0);

  /** @param {MouseEvent} event */
  function guard(event) {
    const target = /** @type {Element} */ (event.target);
    const key = keyOf(rows().find((row) => row.contains(target)));
    if (event.detail < 2) clicked = key;
    else if (key !== undefined && (key !== clicked || target.closest("button"))) {
      event.preventDefault();
      event.stopPropagation();
    }
  }

  element.style.overflowAnchor = "none";
  element.addEventListener("click", guard, { capture: true });
  element.addEventListener("pointermove", ({ clientY, pointerType }) => {
    if (pointerType !== "touch") pointer = { y: clientY, at: performance.now() };
  });
  element.addEventListener("pointerleave", () => {
    pointer = null;
    relax();
  });
  element.addEventListener("pointerdown", () => {
    press = new AbortController();
    const options = { signal: AbortSignal.any([signal, press.signal]) };
    // The click comes after the release.
    const end = press.abort.bind(press);
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => setTimeout(end), options);
  });

  /** A row that is replaced between the press and the release gets no click. */
  const released = async () => press.signal.aborted || sleep(LONGEST_PRESS_MS, press.signal);

  return { change, relax, released, scroller };
}

/** @param {Element} row */
function outer(row) {
  return row.parentElement?.closest(ROW) ?? null;
}
