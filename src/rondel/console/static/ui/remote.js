// A part of a page that shows what the server says, with its loading and error states.

/** @import { Child } from "../dom.js" */
/** @import { Query } from "../types.js" */
import { get } from "../api.js";
import { fill, h } from "../dom.js";
import { keepPlace } from "../router.js";
import { every, latest } from "../timing.js";
import { button } from "./controls.js";
import { failure, loading } from "./parts.js";
import { steady } from "./steady.js";

/** @typedef {{ pages: number, top: number }} Place */

const FOCUSABLE = "a[href], button, summary, [tabindex]";

/**
 * `reload` starts afresh. `refresh` leaves what is shown until something has changed.
 * @template T
 * @param {AbortSignal} signal
 * @param {object} options
 * @param {(signal: AbortSignal) => Promise<T>} options.load
 * @param {(value: T) => Child} options.draw
 * @param {number} [options.everyMs]
 * @param {(value: T) => string[]} [options.keys] What tells each row from the others. By default, its text.
 */
export function remote(signal, { load, draw, everyMs, keys }) {
  const element = h("div", { class: "remote", tabindex: -1 });
  const renew = latest(signal);
  const rows = steady(element, signal);
  let shown = "";
  let underWay = 0;

  async function refresh() {
    const mine = renew();
    underWay += 1;
    try {
      const value = await load(mine);
      const text = JSON.stringify(value);
      await rows.released();
      if (text !== shown && !mine.aborted) {
        rows.change(() => redraw(element, draw(value)), keys?.(value));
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
    rows.relax();
    redraw(element, loading());
    return refresh();
  }

  reload();
  // A round that overtook a slow request would keep it from ever finishing.
  if (everyMs) every(everyMs, signal, async () => !underWay && refresh());
  return { element, reload, refresh, scroller: rows.scroller };
}

/**
 * A list that comes in pages. Its rows are the outermost `li` or `tr` that `draw` makes, one for each item.
 * @template T
 * @param {AbortSignal} signal
 * @param {{ source: () => [string, Query], draw: (items: T[], more: boolean) => Child, everyMs?: number }} options
 */
export function paged(signal, { source, draw, everyMs }) {
  /** @type {() => Place | undefined} */
  const placeBefore = keepPlace(signal, source()[0], () => ({ pages, top: list.scroller().scrollTop }));
  let toRestore = placeBefore();
  let pages = toRestore?.pages ?? 1;
  /** @type {string[]} */
  let keys = [];

  /** @param {AbortSignal} signal */
  async function load(signal) {
    const [address, query] = source();
    /** @type {Map<string, T>} A row that moves between two requests may come twice. */
    const items = new Map();
    let cursor = /** @type {string | null} */ (null);

    async function nextPage() {
      const answer = await get(address, signal, { ...query, cursor });
      for (const item of answer.items) items.set(keyOf(item), item);
      cursor = answer.next;
    }

    for (let page = 0; page < pages && (page === 0 || cursor); page += 1) await nextPage();
    // New rows at the top must not push out those at the end, which someone has asked to see.
    const isPushedOut =
      keys.length && !items.has(keys.at(-1) ?? "") && [...items.keys()].indexOf(keys[0]) > 0;
    if (pages > 1 && cursor && isPushedOut) {
      await nextPage();
      pages += 1;
    }
    keys = [...items.keys()];
    return { items: [...items.values()], cursor };
  }

  function more() {
    pages += 1;
    return list.refresh();
  }

  function restore() {
    if (toRestore && list.element.isConnected) list.scroller().scrollTop = toRestore.top;
    toRestore = undefined;
  }

  /** @type {ReturnType<typeof remote>} */
  const list = remote(signal, {
    load,
    everyMs,
    keys: ({ items }) => items.map(keyOf),
    draw({ items, cursor }) {
      if (toRestore) requestAnimationFrame(restore);
      return [draw(items, Boolean(cursor)), cursor && h("div", { class: "more" }, button("Show more", more))];
    },
  });

  // Some pages stay on screen while the address changes, and on a phone they hide the list meanwhile.
  function cameBack() {
    toRestore = placeBefore();
    requestAnimationFrame(restore);
  }
  addEventListener("hashchange", cameBack, { signal });

  function reload() {
    [pages, keys] = [1, []];
    return list.reload();
  }

  return { ...list, reload };
}

/** @param {any} item */
function keyOf(item) {
  return JSON.stringify(item.id ?? (item.thread ? [item.tenant, item.user, item.agent, item.thread] : item));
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
