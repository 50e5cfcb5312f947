// The flow chart's player. It keeps no state but the few strings that fit in a link.
/** @import { Chart, Links } from "./types.js" */
import { button, html, ICONS, roundButton, small } from "./build.js";
import { Inspector } from "./inspector.js";
import { budgetPanel, waterfallPanel } from "./meters.js";
import { findRoute } from "./route.js";
import { Stage } from "./stage.js";

/**
 * `view`, `node`, `visit`, `from`, `to` and `step`. A key that is absent has its default,
 * and without `step` the player follows the run.
 * @typedef {Record<string, string>} State
 * @typedef {Links & { chart: Chart, state?: State, onState?: (state: State) => void }} Options
 */

const KEYS = ["view", "node", "visit", "from", "to", "step"];
const STEP_MS = { slowest: 650, fastest: 70, whole: 30_000 };
// Browsers limit how often a page may change its address.
const TELL_MS = 400;

class Player {
  /** @param {Options} options */
  constructor({ chart, state = {}, onState, loadPrompt, runLink }) {
    this.chart = chart;
    this.onState = onState;
    /** @type {State} */
    this.state = Object.fromEntries(Object.entries(state).filter(([key, one]) => KEYS.includes(key) && one));
    this.timer = 0;
    this.telling = 0;
    this.untold = false;
    this.stage = new Stage(chart, (node, extend) => this.choose(node, extend), runLink);
    /** @param {number} index */
    const turnTo = (index) => this.change({ visit: String(index + 1) });
    this.inspector = new Inspector({ loadPrompt, runLink }, () => this.deselect(), turnTo);

    this.totals = html("p", { class: "rc-totals" });
    this.views = [{ id: "", label: "All" }, ...chart.views].map(({ id, label }) =>
      button({ "data-view": id }, label, () => this.look(id)),
    );
    this.routing = button({ "aria-expanded": false }, "Route", () => this.toggleRoute());
    this.ends = { from: html("select", {}), to: html("select", {}) };
    this.way = html("p", { role: "status" });
    this.routeBar = this.makeRouteBar();

    this.playing = roundButton("play", "Play", () => (this.timer ? this.pause() : this.play()));
    this.scrub = html("input", { class: "rc-scrub", type: "range", min: 1, "aria-label": "Step" });
    this.when = small("");
    this.say = html("span", {});
    this.caption = html("p", { class: "rc-caption" }, this.when, this.say);
    this.meters = html("div", { class: "rc-meters" });

    const body = html("div", { class: "rc-body" }, this.stage.element, this.inspector.element);
    const panel = html(
      "div",
      { class: "rc-panel rc-player" },
      this.topBar(),
      chart.run.origin && html("p", { class: "rc-bar rc-origin" }, chart.run.origin),
      this.routeBar,
      body,
      this.transport(),
    );
    this.element = html("div", { class: "rc" }, panel, this.meters);
    this.element.addEventListener("keydown", (event) => this.key(event));
    this.listNodes();
    this.render();
  }

  topBar() {
    const fit = button({ class: "rc-fit", "aria-pressed": false }, "Fit", () => {
      fit.setAttribute("aria-pressed", String(this.stage.drawing.classList.toggle("is-fitted")));
    });
    const views = html(
      "div",
      { class: "rc-group rc-views", role: "group", "aria-label": "View" },
      ...this.views,
    );
    const tools = html("div", { class: "rc-group" }, this.routing, fit);
    return html("div", { class: "rc-bar rc-top" }, this.totals, views, tools);
  }

  makeRouteBar() {
    const { from, to } = this.ends;
    for (const select of [from, to]) {
      select.addEventListener("change", () => this.change({ from: from.value, to: to.value }));
    }
    const labels = [html("label", {}, "From", from), html("label", {}, "To", to)];
    return html("div", { class: "rc-bar rc-route", hidden: "" }, ...labels, this.way);
  }

  transport() {
    this.playing.classList.add("rc-play");
    this.scrub.addEventListener("input", () => this.jump(this.scrub.valueAsNumber - 1));
    const back = roundButton("back", "Step back", () => this.jump(this.step - 1));
    const forward = roundButton("forward", "Step forward", () => this.jump(this.step + 1));
    const buttons = html("div", { class: "rc-group" }, back, this.playing, forward);
    return html("div", { class: "rc-bar rc-transport" }, buttons, this.scrub, this.caption);
  }

  listNodes() {
    const nodes = [{ id: "", title: "Choose…" }, ...this.chart.nodes];
    for (const select of Object.values(this.ends)) {
      select.replaceChildren(...nodes.map(({ id, title }) => html("option", { value: id }, title)));
    }
  }

  get last() {
    return this.chart.steps.length - 1;
  }

  get step() {
    const asked = Number(this.state.step);
    return Number.isInteger(asked) ? Math.max(0, Math.min(asked - 1, this.last)) : this.last;
  }

  /** @param {string | undefined} id */
  node(id) {
    return this.chart.nodes.find((node) => node.id === id);
  }

  /** An empty value removes its key. @param {State} changes */
  change(changes) {
    this.state = Object.fromEntries(Object.entries({ ...this.state, ...changes }).filter(([, one]) => one));
    this.render();
    this.untold = true;
    if (!this.telling) this.tell();
  }

  tell() {
    this.telling = this.untold ? setTimeout(() => this.tell(), TELL_MS) : 0;
    if (!this.untold) return;
    this.untold = false;
    this.onState?.({ ...this.state });
  }

  /** @param {number} step */
  seek(step) {
    this.change({ step: step >= this.last ? "" : String(Math.max(0, step) + 1), visit: "" });
    this.revealStep();
  }

  revealStep() {
    const { step } = this;
    this.stage.reveal(this.chart.details.find((visit) => visit.step === step)?.node);
  }

  /** @param {number} step */
  jump(step) {
    this.pause();
    this.seek(step);
  }

  play() {
    const pace = Math.max(
      STEP_MS.fastest,
      Math.min(STEP_MS.slowest, STEP_MS.whole / this.chart.steps.length),
    );
    this.timer = setInterval(() => {
      this.seek(this.step + 1);
      if (this.step === this.last) this.pause();
    }, pace);
    this.seek(this.step === this.last ? 0 : this.step);
  }

  pause() {
    clearInterval(this.timer);
    this.timer = 0;
    this.showPlaying();
  }

  /** @param {string} view */
  look(view) {
    this.change({ view, from: "", to: "" });
    this.stage.reveal(view === "turn" ? "trigger" : "breaker");
  }

  /** With `extend`, the route from the selected node. @param {string} node @param {boolean} extend */
  choose(node, extend) {
    const selected = this.state.node;
    if (extend && selected) this.change({ from: selected, to: node });
    else this.change({ node: node === selected ? "" : node, visit: "" });
    this.stage.reveal(node);
  }

  deselect() {
    const { node } = this.state;
    this.change({ node: "", visit: "" });
    this.stage.focus(node);
  }

  toggleRoute() {
    this.routeBar.hidden = !this.routeBar.hidden;
    this.change({ from: this.routeBar.hidden ? "" : (this.state.node ?? ""), to: "" });
  }

  /** @param {KeyboardEvent} event */
  key(event) {
    if (event.altKey || event.ctrlKey || event.metaKey || event.target instanceof HTMLSelectElement) return;
    if (event.key === "Escape" && this.state.node) this.deselect();
    else if (event.key === "k") this.playing.click();
    else if (event.key === "j") this.jump(this.step - 1);
    else if (event.key === "l") this.jump(this.step + 1);
    else return;
    event.preventDefault();
  }

  render() {
    const { chart, state, step } = this;
    const view = chart.views.find((one) => one.id === state.view);
    const selected = this.node(state.node);
    const route = this.showRoute();
    this.stage.show({ step, marked: step < this.last, selected: selected?.id, view, route });
    this.inspector.show(chart, selected, step, state.visit ? Number(state.visit) - 1 : undefined);
    for (const one of this.views)
      one.setAttribute("aria-pressed", String(one.dataset.view === (view?.id ?? "")));
    const [passes, calls, ...rest] = chart.run.figures;
    if (view) this.totals.replaceChildren(view.caption);
    else this.totals.replaceChildren(`${passes} · `, html("b", {}, calls), ` · ${rest.join(" · ")}`);
    this.showStep();
    this.meters.replaceChildren(waterfallPanel(chart), budgetPanel(chart, step));
  }

  showRoute() {
    const [from, to] = [this.node(this.state.from), this.node(this.state.to)];
    const route = from && to && findRoute(this.chart, from.id, to.id);
    if (from || to) this.routeBar.hidden = false;
    this.routing.setAttribute("aria-expanded", String(!this.routeBar.hidden));
    this.ends.from.value = from?.id ?? "";
    this.ends.to.value = to?.id ?? "";
    let said = from && to ? "No route leads there." : "";
    if (route) {
      said = [from, ...route.map((edge) => this.node(edge.to))].map((node) => node?.title).join(" → ");
      if (route.some((edge) => !edge.taken)) said += " (this run did not take all of it)";
    }
    if (this.way.textContent !== said) this.way.textContent = said;
    return route;
  }

  showStep() {
    const { chart, step } = this;
    const now = chart.steps[step];
    if (!now) return;
    const live = chart.more && !this.state.step;
    const when = [`Step ${step + 1} of ${this.last + 1}`, now.pass && `pass ${now.pass}`, `at ${now.time}`];
    this.showPlaying();
    this.when.textContent = [...when, live && "live"].filter(Boolean).join(" · ");
    this.say.textContent = this.say.title = now.say;
    this.scrub.max = String(this.last + 1);
    this.scrub.value = String(step + 1);
    this.scrub.setAttribute("aria-valuetext", `${when[0]}. ${now.say}`);
  }

  showPlaying() {
    const label = this.timer ? "Pause" : "Play";
    this.playing.title = label;
    this.playing.setAttribute("aria-label", label);
    this.playing.querySelector("path")?.setAttribute("d", this.timer ? ICONS.pause : ICONS.play);
    this.element.classList.toggle("is-playing", !!this.timer);
    // A screen reader could not keep up with steps that come by themselves.
    const quiet = this.timer || (this.chart.more && !this.state.step);
    this.caption.setAttribute("aria-live", quiet ? "off" : "polite");
  }

  /** @param {Chart} chart */
  update(chart) {
    const names = (/** @type {Chart} */ one) => one.nodes.map((node) => node.id + node.title).join();
    const [before, grew] = [this.chart, chart.seq !== this.chart.seq];
    this.chart = chart;
    this.stage.draw(chart);
    if (names(before) !== names(chart)) this.listNodes();
    this.render();
    if (grew && !this.state.step && !this.state.node) this.revealStep();
  }
}

/**
 * Draws the chart into the element. The page must load chart.css.
 * @param {Element} element @param {Options} options
 * @returns {{ update(chart: Chart): void, destroy(): void }}
 */
export function mountChart(element, options) {
  const player = new Player(options);
  element.replaceChildren(player.element);
  if (player.state.node) player.stage.reveal(player.state.node);
  else if (player.state.step || options.chart.more) player.revealStep();
  else player.stage.reveal(options.chart.run.workflow ? "trigger" : "breaker");
  return {
    update: (chart) => player.update(chart),
    destroy() {
      player.pause();
      clearTimeout(player.telling);
      player.element.remove();
    },
  };
}
