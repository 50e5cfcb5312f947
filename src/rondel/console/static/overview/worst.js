// The tools and the runs that need a look.

/** @import { Child } from "../dom.js" */
/** @import { Brief, Overview, RunsLink } from "./types.js" */
import { cost, tokens } from "../bill.js";
import { h } from "../dom.js";
import { clipped, count, plural, time } from "../format.js";
import { link } from "../router.js";
import { icon } from "../ui/icons.js";
import { status, table } from "../ui/parts.js";

/** @param {Overview} found @param {RunsLink} runs */
export function failingTools({ failing_tools: tools }, runs) {
  const title = "Tools that fail most";
  if (!tools.length) return titled(title, null, allClear("No tool has failed."));
  const rows = tools.map(({ tool, errors, runs: within }) => {
    const share = h("span", { class: "share" });
    share.style.width = `${(100 * errors) / tools[0].errors}%`;
    const figures = h("span", { class: "hint" }, `${plural(errors, "error")} in ${plural(within, "run")}`);
    return entry(
      runs({ tool_error: tool }),
      h("span", { class: "entry-line" }, h("code", {}, tool), figures),
      share,
    );
  });
  const all = h("a", { href: runs({ tool_error: "*" }) }, "All runs with a tool error");
  return titled(title, all, h("ul", { class: "card entries", "aria-label": title }, rows));
}

/** @param {Overview} found @param {RunsLink} runs */
export function disliked({ disliked: newest, ratings }, runs) {
  const title = "Disliked runs";
  const counts = [
    ratings.down > 0 && h("a", { href: runs({ rating: "down" }) }, `${count(ratings.down)} disliked`),
    ratings.up > 0 && h("a", { href: runs({ rating: "up" }) }, `${count(ratings.up)} liked`),
  ];
  if (!newest.length) return titled(title, counts, allClear("Nobody has disliked an answer."));
  const rows = newest.map((run) =>
    entry(
      link("runs", run.id),
      h(
        "span",
        { class: "entry-line" },
        h("span", { dir: "auto" }, messageOf(run)),
        h("span", { class: "hint" }, time(run.created_at)),
      ),
      run.feedback
        .filter((one) => one.rating === "down")
        .map(({ by, comment }) =>
          h(
            "span",
            { class: "entry-text muted" },
            by === "user" ? "User: " : "Staff: ",
            h("bdi", {}, clipped(comment ?? "no comment", 200)),
          ),
        ),
    ),
  );
  return titled(title, counts, h("ul", { class: "card entries", "aria-label": title }, rows));
}

/** @param {Overview} found @param {RunsLink} runs */
export function costliest({ costliest: dearest }, runs) {
  if (!dearest.length) return null;
  const rows = table("Costliest runs", dearest, [
    ["Message", "main", (run) => h("a", { class: "row-link", href: link("runs", run.id) }, messageOf(run))],
    ["Status", "plain", (run) => status(run.status)],
    ["Agent", "name", (run) => run.agent],
    ["Calls", "number even", (run) => count(run.bill.reported.calls)],
    ["Tokens", "number even", (run) => tokens(run.bill)],
    ["Cost", "number even", (run) => cost(run.bill)],
  ]);
  return titled("Costliest runs", h("a", { href: runs({ sort: "cost" }) }, "All runs by cost"), rows);
}

/** @param {Brief} run */
const messageOf = ({ input }) =>
  input === null ? "Erased message" : input.trim() || "A message without text";

/** @param {string} title @param {Child} links @param {Child} body */
function titled(title, links, body) {
  const head = h("div", { class: "section-head" }, h("h2", {}, title), links);
  return h("section", { class: "section" }, head, body);
}

/** @param {string} href @param {Child[]} lines */
const entry = (href, ...lines) => h("li", {}, h("a", { class: "entry", href }, ...lines));

/** @param {string} text */
const allClear = (text) => h("p", { class: "card all-clear" }, icon("check"), text);
