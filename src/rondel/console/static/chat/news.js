// Points to an answer or a request that came out of view, such as under an earlier message that had to wait.

/** @import { Run } from "../types.js" */
/** @import { Kept } from "./outgoing.js" */
import { fill, h } from "../dom.js";
import { hasEnded, isLive } from "../runs/state.js";
import { button } from "../ui/controls.js";

// A turn's last line of buttons is this tall, and a glimpse of it is not the answer.
const IN_VIEW = "-56px 0px -12px 0px";

/** @param {HTMLElement} scroller @param {Kept} kept @param {AbortSignal} signal */
export function news(scroller, kept, signal) {
  const element = h("div", { class: "news" });
  /** The runs whose end has not been seen, so that one which ends while the page is away is pointed out too. */
  const awaited = new Set(kept.read().split(" ").filter(Boolean));
  /** @type {Map<Element, { run: Run, isAway?: boolean }>} */
  const unseen = new Map();
  const sight = new IntersectionObserver(look, { root: scroller, rootMargin: IN_VIEW });
  signal.addEventListener("abort", () => sight.disconnect());

  /** @param {IntersectionObserverEntry[]} changes */
  function look(changes) {
    for (const { target, isIntersecting } of changes) {
      const found = unseen.get(target);
      if (!found) continue;
      found.isAway = !isIntersecting;
      if (found.isAway) continue;
      forget(target);
      if (hasEnded(found.run) && awaited.delete(found.run.id)) kept.write([...awaited].join(" "));
    }
    draw();
  }

  /** @param {Element} part */
  function forget(part) {
    unseen.delete(part);
    sight.unobserve(part);
  }

  function draw() {
    const [part, found] = [...unseen].find(([, { isAway }]) => isAway) ?? [];
    if (!part || !found) return fill(element);
    const isAbove = part.getBoundingClientRect().top < scroller.getBoundingClientRect().top;
    const { status } = found.run;
    const what =
      status === "done" ? "New answer" : status === "waiting" ? "Still waiting" : "A turn has ended";
    const go = () => {
      part.scrollIntoView({ block: "start" });
      /** @type {HTMLElement | null} */ (part.closest("[tabindex]"))?.focus({ preventScroll: true });
    };
    const look = `small primary ${isAbove ? "" : "down"}`;
    fill(element, button(`${what} ${isAbove ? "above" : "below"}`, go, { look, icon: "send" }));
  }

  /** A turn has a new status, which shows in `part`. @param {Run} run @param {Element} part */
  function note(run, part) {
    forget(part);
    if (!isLive(run)) {
      unseen.set(part, { run });
      sight.observe(part);
    }
    draw();
  }

  /** A turn is drawn for the first time. @param {Run} run @param {Element} part */
  function meet(run, part) {
    if (!hasEnded(run)) kept.write([...awaited.add(run.id)].join(" "));
    if (awaited.has(run.id)) note(run, part);
  }

  return { element, note, meet, awaits: (/** @type {string} */ id) => awaited.has(id) };
}
