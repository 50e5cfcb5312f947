// The drawing. Python lays it out and draws its last step; this shows any other.
/** @import { Chart, ChartNode, Edge, Links, Shape, View, Visit } from "./types.js" */
import { html, svg } from "./build.js";

/** @type {Record<string, [number, number]>} */
const HEADINGS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const MARGIN = 40;
const TALL = 720;

/** @param {Shape} shape @returns {SVGElement} */
function drawn([tag, attributes, ...children]) {
  const inside = children.map((one) => (typeof one === "string" ? one : drawn(/** @type {Shape} */ (one))));
  return svg(tag, attributes, ...inside);
}

/** @param {Element} card @param {string} selector */
function partOf(card, selector) {
  return /** @type {Element} */ (card.querySelector(selector));
}

export class Stage {
  /**
   * @param {Chart} chart @param {(node: string, extend: boolean) => void} choose
   * @param {Links["runLink"]} runLink
   */
  constructor(chart, choose, runLink) {
    this.runLink = runLink;
    this.links = svg("g", {});
    this.chart = chart;
    this.drawing = svg("svg", { class: "rc-drawing", role: "group", "aria-label": "Flow chart" });
    this.element = html("div", { class: "rc-stage" }, this.drawing);
    /** @type {Map<string, SVGElement>} */
    this.cards = new Map();
    // The chart is one tab stop, and the arrow keys move within it.
    this.stop = "trigger";
    /** @type {string | undefined} */
    this.revealed = undefined;
    // The chart may be drawn while it is hidden, or a phone may be turned.
    let width = 0;
    new ResizeObserver(([{ contentRect }]) => {
      if (contentRect.width !== width) this.reveal(this.revealed);
      width = contentRect.width;
    }).observe(this.element);

    this.drawing.addEventListener("click", (event) => {
      const node = this.nodeOf(event.target);
      if (node) choose(node.id, event.shiftKey);
    });
    this.element.addEventListener("focusin", (event) => this.stopAt(this.nodeOf(event.target)?.id));
    this.drawing.addEventListener("keydown", (event) => {
      const node = this.nodeOf(event.target);
      const heading = HEADINGS[event.key];
      if (!node || event.altKey || event.metaKey || event.ctrlKey) return;
      if (event.key === "Enter" || event.key === " ") choose(node.id, event.shiftKey);
      else if (heading) this.focus(this.neighbour(node, heading)?.id);
      else return;
      event.preventDefault();
    });
    this.draw(chart);
  }

  /** @param {EventTarget | null} target */
  nodeOf(target) {
    const id = target instanceof Element && target.closest("[data-node]")?.getAttribute("data-node");
    return this.chart.nodes.find((node) => node.id === id);
  }

  /** @param {ChartNode} from @param {[number, number]} heading */
  neighbour(from, [right, down]) {
    const ahead = this.chart.nodes.flatMap((node) => {
      const [x, y] = [node.x + node.w / 2 - from.x - from.w / 2, node.y - from.y];
      const along = x * right + y * down;
      return along > 0 ? [{ node, far: along + 3 * Math.abs(x * down + y * right) }] : [];
    });
    return ahead.sort((one, other) => one.far - other.far)[0]?.node;
  }

  /** @param {string | undefined} id */
  focus(id) {
    if (id) this.cards.get(id)?.focus();
  }

  /** @param {string | undefined} id */
  stopAt(id) {
    this.stop = id ?? this.stop;
    if (!this.cards.has(this.stop)) this.stop = "trigger";
    for (const [node, card] of this.cards) card.setAttribute("tabindex", node === this.stop ? "0" : "-1");
  }

  /** @param {Chart} chart */
  draw(chart) {
    const hadFocus = this.drawing.contains(document.activeElement);
    this.chart = chart;
    this.drawing.replaceChildren(...chart.scene.map(drawn), this.links);
    this.cards.clear();
    for (const node of chart.nodes) {
      const card = /** @type {SVGElement} */ (partOf(this.drawing, `[data-node="${node.id}"]`));
      card.setAttribute("role", "button");
      // Without spaces, a card's texts would be read as one word.
      for (const text of card.querySelectorAll("text")) text.after(" ");
      this.cards.set(node.id, card);
    }
    this.stopAt(undefined);
    if (hadFocus) this.cards.get(this.stop)?.focus({ preventScroll: true });
  }

  /**
   * @param {object} now
   * @param {number} now.step
   * @param {boolean} now.marked Whether the step itself stands out.
   * @param {string | undefined} now.selected
   * @param {View | undefined} now.view
   * @param {Edge[] | undefined} now.route
   */
  show({ step, marked, selected, view, route }) {
    const { chart } = this;
    const near = route?.flatMap((edge) => [edge.from, edge.to]) ?? view?.nodes;
    this.links.replaceChildren();
    for (const node of chart.nodes) {
      const visits = chart.details.filter((one) => one.node === node.id && one.step <= step);
      const card = /** @type {SVGElement} */ (this.cards.get(node.id));
      showCard(card, node, visits);
      const run = node.id.startsWith("agent") && visits.at(-1)?.run;
      if (run && this.runLink) this.links.append(linkOn(node, this.runLink(run)));
      card.setAttribute("aria-pressed", String(node.id === selected));
      card.classList.toggle("is-now", marked && visits.at(-1)?.step === step);
      card.classList.toggle("is-away", !!near && !near.includes(node.id));
    }

    const taken = new Set(chart.steps.slice(0, step + 1).flatMap((one) => one.edges));
    for (const edge of chart.edges) {
      const onRoute = !!route?.includes(edge);
      const away = route ? !onRoute : !!near && !(near.includes(edge.from) && near.includes(edge.to));
      for (const part of this.drawing.querySelectorAll(`[data-edge="${edge.id}"]`)) {
        part.classList.toggle("is-on", taken.has(edge.id));
        part.classList.toggle("is-now", marked && !!chart.steps[step]?.edges.includes(edge.id));
        part.classList.toggle("is-route", onRoute);
        part.classList.toggle("is-away", away);
      }
    }
    this.frame(route ? undefined : view);
  }

  /** Closes in on a view, unless it spans most of the chart. @param {View | undefined} view */
  frame(view) {
    const { width, height } = this.chart.frame;
    const nodes = this.chart.nodes.filter((node) => view?.nodes.includes(node.id));
    const left = Math.min(...nodes.map((node) => node.x)) - MARGIN;
    const top = Math.min(...nodes.map((node) => node.y)) - MARGIN;
    const wide = Math.max(...nodes.map((node) => node.x + node.w)) + MARGIN - left;
    const high = Math.max(...nodes.map((node) => node.y + node.h)) + MARGIN - top;
    const close = !!view && wide < 0.8 * width;
    this.drawing.setAttribute("viewBox", (close ? [left, top, wide, high] : [0, 0, width, height]).join(" "));
    this.drawing.classList.toggle("is-close", close);
    this.drawing.classList.toggle("is-tall", height > TALL);
  }

  /** Pans sideways only, so that the page never jumps. @param {string | undefined} id */
  reveal(id) {
    this.revealed = id;
    const card = this.cards.get(id ?? "")?.getBoundingClientRect();
    const room = this.element.getBoundingClientRect();
    if (card && (card.left < room.left || card.right > room.right)) {
      const still = matchMedia("(prefers-reduced-motion: reduce)").matches;
      const left = card.left + card.width / 2 - room.left - room.width / 2;
      this.element.scrollBy({ left, behavior: still ? "instant" : "smooth" });
    }
  }
}

/** From a workflow's card straight to its agent's own chart. @param {ChartNode} node @param {string} href */
function linkOn({ x, y, w, h, title }, href) {
  const area = svg("rect", { x: x + w - 62, y: y + h - 29, width: 58, height: 25, rx: 8 });
  const text = svg("text", { x: x + w - 10, y: y + h - 12 }, "Chart →");
  return svg("a", { class: "rc-open", href, "aria-label": `Chart of ${title}` }, area, text);
}

/** @param {SVGElement} card @param {ChartNode} node @param {Visit[]} visits */
function showCard(card, node, visits) {
  const last = visits.at(-1)?.look ?? visits.at(-1);
  // In a long workflow, one visit may stand for many.
  const count = (/** @type {Visit[]} */ some) => some.reduce((sum, one) => sum + (one.times ?? 1), 0);
  const calls = count(visits.filter((one) => one.call));
  const repeats = visits.length > 1 ? `×${count(visits).toLocaleString("en")}` : "";
  const tally = calls ? `${calls.toLocaleString("en")} ${calls === 1 ? "call" : "calls"}` : repeats;
  const pill = 12 + 6 * tally.length;
  // The name has the words that are seen, for those who speak to their browser.
  const title = partOf(card, ".rc-title").textContent;
  const said = [title, last ? last.card : "not reached", tally, title !== node.title && node.title];
  card.setAttribute("data-tone", last?.tone ?? "idle");
  card.setAttribute("aria-label", said.filter(Boolean).join(", "));
  card.classList.toggle("is-call", calls > 0);
  partOf(card, ".rc-note").textContent = last?.card ?? "";
  partOf(card, ".rc-tally").classList.toggle("is-on", !!tally);
  partOf(card, ".rc-tally rect").setAttribute("x", String(-pill));
  partOf(card, ".rc-tally rect").setAttribute("width", String(pill));
  partOf(card, ".rc-tally text").setAttribute("x", String(-pill / 2));
  partOf(card, ".rc-tally text").textContent = tally;
}
