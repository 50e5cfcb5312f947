// A run's flow chart. The player's state is kept in the address, so that a link leads to the same picture.

/** @import { Chart } from "../chart/types.js" */
/** @import { Context } from "../types.js" */
import { get, path } from "../api.js";
import { mountChart } from "../chart/player.js";
import { fill, h } from "../dom.js";
import { current, link, remember } from "../router.js";
import { failure, loading } from "../ui/parts.js";

/** @param {Context} context @param {(chart: Chart) => void} onChart */
export function chartPanel({ me, id, params, signal }, onChart) {
  const element = h("div", {}, loading());
  /** @type {ReturnType<typeof mountChart> | undefined} */
  let player;
  let [shown, more] = ["", true];
  /** @type {{ pass: number }[]} */
  let steps = [];

  async function refresh() {
    try {
      const chart = await get(path`v1/runs/${id}/chart`, signal);
      const version = `${chart.seq} ${chart.more} ${chart.run.status}`;
      if (signal.aborted || version === shown) return;
      if (player) player.update(chart);
      else player = mountChart(element, { chart, state: params, onState, loadPrompt, runLink });
      [shown, more, steps] = [version, chart.more, chart.steps];
      onChart(chart);
    } catch (error) {
      if (!player) fill(element, failure(error, refresh));
    }
  }

  /** @param {Record<string, string>} state */
  const onState = (state) => current().id === id && remember(link("runs", id, state));
  const runLink = (/** @type {string} */ other) => link("runs", other);
  const prompt = (/** @type {number} */ seq) => get(path`v1/runs/${id}/prompts/${seq}`, signal);
  const loadPrompt = me.role === "admin" ? prompt : undefined;

  signal.addEventListener("abort", () => player?.destroy());
  // Steps outside the ring belong to no pass.
  const played = () => steps.slice(0, Number(current().params.step ?? steps.length));
  const pass = () => Math.max(1, ...played().map((step) => step.pass));
  return { element, refresh, pass, mayGrow: () => more };
}
