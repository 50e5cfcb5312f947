// Starts the player in an exported HTML file, with its state in the address's fragment.
/** @import { Chart, Message, Prompt } from "./types.js" */
import { mountChart } from "./player.js";

/**
 * Requests repeat each other, so each of their parts is stored once, and named by its place.
 * @type {{ chart: Chart, parts: unknown[], prompts: Record<string, number[]> | null }}
 */
const stored = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** @param {number} seq */
async function storedPrompt(seq) {
  const [pin, asked, ...messages] = (stored.prompts?.[seq] ?? []).map((place) => stored.parts[place]);
  return /** @type {Prompt} */ (Object.assign({ messages: /** @type {Message[]} */ (messages) }, pin, asked));
}

function mountFromAddress() {
  return mountChart(/** @type {Element} */ (document.getElementById("chart")), {
    chart: stored.chart,
    state: Object.fromEntries(new URLSearchParams(location.hash.slice(1))),
    onState: (state) => history.replaceState(null, "", `#${new URLSearchParams(state)}`),
    loadPrompt: stored.prompts ? storedPrompt : undefined,
  });
}

let mounted = mountFromAddress();
addEventListener("hashchange", () => {
  mounted.destroy();
  mounted = mountFromAddress();
});
