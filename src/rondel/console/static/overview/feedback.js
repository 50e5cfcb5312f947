// What its user and staff thought of a run.

/** @import { Feedback, Me, Run } from "../types.js" */
import { path, request } from "../api.js";
import { h } from "../dom.js";
import { time } from "../format.js";
import { button, toast } from "../ui/controls.js";
import { tag } from "../ui/parts.js";

const DOWNLOAD_MS = 60_000;

/** @param {Run} run @param {Me} me @param {boolean} ended */
export function feedbackPanel({ id, feedback }, me, ended) {
  if (!feedback.length) return null;
  const makesCases = ended && (me.role === "admin" || me.role === "service");
  return h(
    "section",
    { class: "card feedback", "aria-label": "Feedback" },
    feedback.map((one) => withComment(one, me)),
    makesCases && button("Make an eval case", () => saveCase(id), { icon: "download" }),
  );
}

/** A user is shown only their own. @param {Feedback} given @param {Me} me */
export function ratingTag({ by, rating }, me) {
  const whom = me.role === "user" ? "" : ` by ${by === "user" ? "its user" : "staff"}`;
  return rating === "up" ? tag(`Liked${whom}`, "ok") : tag(`Disliked${whom}`, "danger");
}

/** @param {Feedback} given @param {Me} me */
function withComment(given, me) {
  return h(
    "div",
    {},
    h("div", { class: "byline" }, ratingTag(given, me), h("span", { class: "hint" }, time(given.at))),
    given.comment && h("p", { class: "verbatim", dir: "auto", tabindex: 0 }, given.comment),
  );
}

/** @param {string} id */
async function saveCase(id) {
  const href = URL.createObjectURL(await (await request("GET", path`v1/runs/${id}/case`)).blob());
  h("a", { href, download: `${id}.yaml` }).click();
  setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
  toast(`Run it with: rondel eval ${id}.yaml`);
}
