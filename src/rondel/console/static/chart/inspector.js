// What went in and out of the selected node.
/** @import { Chart, ChartNode, Item, Links, Message, Prompt, Visit } from "./types.js" */
import { button, html, roundButton, small, strip } from "./build.js";

const MOST_TROUBLES = 8;

/** @param {string} label @param {string} text */
function quoted(label, text) {
  return html("div", {}, html("h3", {}, label), html("pre", {}, text));
}

/** @param {Item} item */
function itemCard(item) {
  const parts = Object.entries(item.why);
  const scale = Math.max(1, ...parts.map(([, value]) => Math.abs(value)));
  const name = html("b", {}, item.marker ? `[${item.marker}] ${item.kind}` : item.kind);
  const rows = parts.flatMap(([part, value]) => [
    html("span", {}, part.replaceAll("_", " ")),
    strip(0, Math.abs(value) / scale, value < 0 ? "failed" : item.marker ? "model" : "wait"),
    html("span", {}, value.toFixed(3)),
  ]);
  return html(
    "div",
    { class: `rc-item${item.marker ? "" : " is-left-out"}` },
    html("div", { class: "rc-spread" }, name, small(`score ${item.score.toFixed(3)}`)),
    html("p", { class: "rc-small rc-fate" }, item.fate),
    item.source && small(item.source),
    item.text && html("p", {}, item.text),
    html("div", { class: "rc-rows" }, ...rows),
  );
}

/** @param {Message} message */
function messageBlock(message) {
  const lines = [
    message.reasoning && "[The model's own reasoning is sent back.]",
    message.text,
    ...(message.calls ?? []).map((call) => `${call.tool}(${call.arguments})`),
    ...(message.images ?? []).map((image) => `[An image: ${image}]`),
  ];
  return quoted(message.tool ? `tool: ${message.tool}` : message.role, lines.filter(Boolean).join("\n"));
}

/** @param {Prompt} prompt */
function promptBlocks(prompt) {
  /** @param {string} label @param {unknown} value */
  const folded = (label, value) =>
    html("details", {}, html("summary", {}, label), html("pre", {}, JSON.stringify(value, null, 2)));
  return [
    !prompt.exact && small("Some of what was sent has been erased since."),
    prompt.instructions && quoted("system", prompt.instructions),
    prompt.tools.length > 0 &&
      folded(`tools (${prompt.tools.length}${prompt.tools_off ? ", turned off" : ""})`, prompt.tools),
    !!prompt.schema && folded("output schema", prompt.schema),
    ...prompt.messages.map(messageBlock),
  ];
}

/** @param {() => Promise<Prompt>} load */
function promptSection(load) {
  const place = html("div", {});
  const toggle = button({ "aria-expanded": false }, "Exact prompt", async () => {
    const opens = toggle.getAttribute("aria-expanded") === "false";
    toggle.setAttribute("aria-expanded", String(opens));
    const waiting = html("p", { role: "status", class: "rc-small" }, "Rebuilding the prompt…");
    place.replaceChildren(...(opens ? [waiting] : []));
    if (!opens) return;
    try {
      waiting.replaceWith(html("div", { class: "rc-stack" }, ...promptBlocks(await load())));
    } catch (error) {
      waiting.textContent = `The prompt cannot be shown. ${error instanceof Error ? error.message : error}`;
    }
  });
  return html("div", { class: "rc-stack" }, toggle, place);
}

/** @param {Visit} visit @param {Links} links */
function visitBlocks({ facts = [], texts = [], items, run, prompt }, { loadPrompt, runLink }) {
  const pairs = facts.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
  return [
    pairs.length > 0 && html("dl", { class: "rc-facts" }, ...pairs),
    run && html("p", {}, "Run ", runLink ? html("a", { href: runLink(run) }, run) : run),
    !!items?.length &&
      html("div", { class: "rc-stack" }, html("h3", {}, "What was found, and why"), ...items.map(itemCard)),
    ...texts.map(([label, text]) => quoted(label, text)),
    prompt !== undefined && loadPrompt && promptSection(() => loadPrompt(prompt)),
  ];
}

export class Inspector {
  /** @param {Links} links @param {() => void} close @param {(index: number) => void} turnTo */
  constructor(links, close, turnTo) {
    this.links = links;
    this.turnTo = turnTo;
    this.index = 0;
    this.count = 0;
    this.shown = "";
    /** @param {number} by */
    const turn = (by) => () =>
      this.index + by >= 0 && this.index + by < this.count && turnTo(this.index + by);
    this.earlier = roundButton("back", "Earlier visit", turn(-1));
    this.later = roundButton("forward", "Later visit", turn(1));
    this.title = html("h2", {});
    this.about = small("");
    this.which = html("span", {});
    const arrows = html("div", { class: "rc-group" }, this.earlier, this.later);
    this.pager = html("div", { class: "rc-spread" }, this.which, arrows);
    this.body = html("div", {});
    const head = html(
      "div",
      { class: "rc-spread" },
      this.title,
      roundButton("close", "Close details", close),
    );
    const inside = [html("div", {}, head, this.about), this.pager, this.body];
    this.panel = html("section", { class: "rc-inspector", "aria-label": "Details", tabindex: 0 }, ...inside);
    this.element = html("div", { class: "rc-side" }, this.panel);
  }

  /**
   * @param {Chart} chart @param {ChartNode | undefined} node @param {number} step
   * @param {number | undefined} chosen Which visit, if not the last up to the step.
   */
  show(chart, node, step, chosen) {
    this.element.hidden = !node;
    if (!node) return;
    const visits = chart.details.filter((one) => one.node === node.id);
    this.count = visits.length;
    this.index =
      chosen !== undefined && visits[chosen] ? chosen : visits.findLastIndex((one) => one.step <= step);
    const visit = visits[this.index];
    const pass = visit && chart.steps[visit.step]?.pass;
    this.title.textContent = node.title;
    this.about.textContent = node.about;
    this.pager.hidden = !visit || visits.length < 2;
    this.which.textContent = `Visit ${this.index + 1} of ${visits.length}${pass ? `, in pass ${pass}` : ""}`;
    this.earlier.setAttribute("aria-disabled", String(this.index <= 0));
    this.later.setAttribute("aria-disabled", String(this.index >= visits.length - 1));

    const troubled = visits.flatMap((one, index) =>
      one.trouble && one.step <= step && index !== this.index ? [{ index, what: one.trouble }] : [],
    );

    // An update that changes nothing here must not close an open prompt.
    const shown = JSON.stringify([chart.run.id, visit ?? visits.length, troubled]);
    if (shown === this.shown) return;
    this.shown = shown;
    const none = visits.length ? "The run has not come here yet." : "The run did not come here.";
    const blocks = visit ? visitBlocks(visit, this.links) : [html("p", {}, none)];
    this.body.replaceChildren(html("div", { class: "rc-stack" }, this.troubles(troubled), ...blocks));
  }

  /** Leads to the card's other visits that went wrong. @param {{ index: number, what: string }[]} troubled */
  troubles(troubled) {
    const ways = troubled.slice(0, MOST_TROUBLES).map(({ index, what }) =>
      button({}, `Visit ${index + 1}: ${what}`, () => {
        this.turnTo(index);
        this.panel.focus({ preventScroll: true });
      }),
    );
    const rest = troubled.length > ways.length && small(`and ${troubled.length - ways.length} more`);
    return ways.length > 0 && html("div", { class: "rc-troubles" }, ...ways, rest);
  }
}
