// A part of a page that shows what the server says, with its loading and error states.

/** @import { Child } from "../dom.js" */
/** @import { Query } from "../types.js" */
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { every, latest } from "../timing.js";
import { button } from "./controls.js";
import { failure, loading } from "./parts.js";

const FOCUSABLE = "a[href], button, summary, [tabindex]";

/**
 * `reload` starts afresh. `refresh` leaves what is shown until something has changed.
 * @template T
 * @param {AbortSignal} signal
 * @param {object} options
 * @param {(signal: AbortSignal) => Promise<T>} options.load
 * @param {(value: T) => Child} options.draw
 * @param {number} [options.everyMs]
 * @param {() => boolean} [options.paused]
 */
export function remote(signal, { load, draw, everyMs, paused }) {
  const element = h("div", { class: "remote", tabindex: -1 });
  const renew = latest(signal);
  let shown = "";
  let underWay = 0;

  async function refresh() {
    const mine = renew();
    underWay += 1;
    try {
      const value = await load(mine);
      const text = JSON.stringify(value);
      if (text !== shown && !mine.aborted) {
        redraw(element, draw(value));
        shown = text;
      }
    } catch (error) {
      if (!mine.aborted && !shown && !element.querySelector(".failed"))
        redraw(element, failure(error, reload));
    } finally {
      underWay -= 1;
    }
  }

  function reload() {
    shown = "";
    redraw(element, loading());
    return refresh();
  }

  reload();
  // A round that overtook a slow request would keep it from ever finishing.
  if (everyMs) every(everyMs, signal, async () => !underWay && !paused?.() && refresh());
  return { element, reload, refresh };
}

/**
 * A list that comes in pages.
 * @template T
 * @param {AbortSignal} signal
 * @param {{ source: () => [string, Query], draw: (items: T[], more: boolean) => Child, everyMs?: number }} options
 */
export function paged(signal, { source, draw, everyMs }) {
  let pages = 1;

  /** @param {AbortSignal} signal */
  async function load(signal) {
    const [address, query] = source();
    /** @type {T[]} */
    const items = [];
    let cursor = null;
    for (let page = 0; page < pages && (page === 0 || cursor); page += 1) {
      const answer = await get(address, signal, { ...query, cursor });
      items.push(...answer.items);
      cursor = answer.next;
    }
    return { items, cursor };
  }

  function more() {
    pages += 1;
    return list.refresh();
  }

  /** @type {ReturnType<typeof remote>} */
  const list = remote(signal, {
    load,
    everyMs,
    // Someone who has asked for more is reading, and each round would cost a request a page.
    paused: () => pages > 1,
    draw: ({ items, cursor }) => [
      draw(items, Boolean(cursor)),
      cursor && h("div", { class: "more" }, button("Show more", more)),
    ],
  });

  function reload() {
    pages = 1;
    return list.reload();
  }

  return { ...list, reload };
}

/**
 * Keeps the keyboard's place: on the same link if it is still there, or else as far down.
 * @param {HTMLElement} element
 * @param {Child} content
 */
function redraw(element, content) {
  const focused = document.activeElement;
  const place = focused ? [...element.querySelectorAll(FOCUSABLE)].indexOf(focused) : -1;
  fill(element, content);
  if (place < 0) return;
  const now = /** @type {HTMLElement[]} */ ([...element.querySelectorAll(FOCUSABLE)]);
  const address = focused?.getAttribute("href");
  const same = address ? now.find((one) => one.getAttribute("href") === address) : undefined;
  (same ?? now[place] ?? element).focus({ preventScroll: true });
}
