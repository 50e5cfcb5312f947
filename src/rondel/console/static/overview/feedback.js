// What a person thought of a run, on that run's page.

/** @import { Me, Run } from "../types.js" */
import { path, request } from "../api.js";
import { h } from "../dom.js";
import { time } from "../format.js";
import { button, toast } from "../ui/controls.js";
import { tag } from "../ui/parts.js";

const DOWNLOAD_MS = 60_000;

/** @param {Run} run @param {Me} me @param {boolean} ended */
export function feedbackPanel({ id, feedback }, me, ended) {
  if (!feedback) return null;
  const { rating, comment, at } = feedback;
  const makesCases = ended && (me.role === "admin" || me.role === "service");
  const line = h(
    "div",
    { class: "byline" },
    rating === "up" ? tag("Liked", "ok") : tag("Disliked", "danger"),
    h("span", { class: "hint" }, time(at)),
  );
  return h(
    "section",
    { class: "card feedback", "aria-label": "Feedback" },
    h("div", {}, line, comment && h("p", { class: "verbatim", dir: "auto", tabindex: 0 }, comment)),
    makesCases && button("Make an eval case", () => saveCase(id), { icon: "download" }),
  );
}

/** @param {string} id */
async function saveCase(id) {
  const href = URL.createObjectURL(await (await request("GET", path`v1/runs/${id}/case`)).blob());
  h("a", { href, download: `${id}.yaml` }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
  toast(`Run it with: rondel eval ${id}.yaml`);
}
