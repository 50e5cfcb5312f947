// One run: what it was asked, what it answered, and its flow chart, all kept up to date.

/** @import { Context, Page, Run } from "../types.js" */
import { call, get, path } from "../api.js";
import { approvalCards } from "../approvals/cards.js";
import { priceOf, worstCase } from "../bill.js";
import { questionCards } from "../chat/questions.js";
import { fill, h } from "../dom.js";
import { follow } from "../events.js";
import { count, moment, percent, whose } from "../format.js";
import { feedbackPanel } from "../overview/feedback.js";
import { link, listLink, setTitle, threadLink } from "../router.js";
import { every, throttled } from "../timing.js";
import { button, copyButton } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { icon } from "../ui/icons.js";
import { facts, notice, section } from "../ui/parts.js";
import { remote } from "../ui/remote.js";
import { answer } from "./answer.js";
import { chartPanel } from "./chart.js";
import { askToFork } from "./fork.js";
import { titleOf } from "./list.js";
import { followUps, message } from "./message.js";
import { flags, hasEnded, isWorthStreaming, statusOf, whyQueued } from "./state.js";

const REDRAW_MS = 1_000;
// There is no stream while a run waits, nor for its write-back, which comes after the end.
const POLL_MS = 3_000;

/** @param {Context} context @returns {Page} */
export function runPage(context) {
  const { me, id, signal } = context;
  let lastPass = 0;
  const fork = button("Fork", () => askToFork(id, { shown: chart.pass(), lastPass }, signal));
  fork.hidden = true;
  const chart = chartPanel(context, ({ run }) => {
    lastPass = run.last_pass_to_fork_at;
    fork.hidden = !lastPass || ["queued", "running", "waiting"].includes(run.status);
  });
  const exchange = h("div", { class: "exchange" });
  const rest = h(
    "div",
    { class: "run-body", hidden: true },
    h("h2", { class: "unseen" }, "Flow chart"),
    chart.element,
    exchange,
  );
  const pace = me.user ? 2 * REDRAW_MS : REDRAW_MS; // Only a user's requests are rate-limited.
  const update = throttled(pace, signal, () => top.refresh());
  const redraw = throttled(pace, signal, chart.refresh);
  const cards = approvalCards(id, me, update);
  const asked = questionCards(me, update);
  let [following, ended] = [false, false];
  let seen = 0;

  async function load(/** @type {AbortSignal} */ signal) {
    /** @type {Run} */
    const run = await get(path`v1/runs/${id}`, signal);
    redraw();
    if (isWorthStreaming(run) && !following) listen();
    if (run.status === "waiting" && !run.parent) await cards.load(signal);
    else cards.clear();
    asked.show(run);
    return run;
  }

  async function listen() {
    following = true;
    const onEvent = (/** @type {{ id: number, type: string }} */ event) => {
      seen = event.id;
      if (!event.type.startsWith("text.")) update();
    };
    await follow(id, { after: seen, signal, onEvent }).catch(() => {});
    following = false;
  }

  /** @param {Run} run */
  function draw(run) {
    setTitle(titleOf(run));
    [rest.hidden, ended] = [false, hasEnded(run)];
    fill(
      exchange,
      section("Message", h("div", { class: "card stack" }, message(run), followUps(run))),
      hasEnded(run) && section("Outcome", h("div", { class: "card stack" }, answer(run, me, signal))),
    );
    const acts = me.role !== "approver" && !run.parent;
    const actions = h(
      "div",
      { class: "actions" },
      run.parent && h("a", { class: "button", href: link("runs", run.parent) }, "Open its parent"),
      run.fork && h("a", { class: "button", href: link("runs", run.fork.of) }, "Open the original"),
      run.retry_of && h("a", { class: "button", href: link("runs", run.retry_of) }, "Open the earlier try"),
      me.role === "admin" && fork,
      acts &&
        !run.fork &&
        h("a", { class: "button", href: threadLink(run) }, icon("chat"), "Open the thread"),
      acts && !hasEnded(run) && button("Cancel the run", cancel, { look: "danger" }),
    );
    const name = h(
      "span",
      { class: "run-id" },
      h("code", {}, run.id),
      copyButton("Copy the id", () => run.id),
    );
    const line = h("div", { class: "byline" }, statusOf(run), name, flags(run));
    const title = h("div", {}, h("h1", { class: "run-title", dir: "auto" }, titleOf(run)), line);
    const why = whyQueued(run);
    return [
      h("header", { class: "heading" }, title, actions),
      why && h("div", { class: "warnings" }, notice("warn", why)),
      figures(run),
      feedbackPanel(run, me, ended),
    ];
  }

  function cancel() {
    const act = () => call("POST", path`v1/runs/${id}/cancel`).then(() => void update());
    const warning = h(
      "p",
      {},
      "It ends now, without an answer. What its tools have already done stays done.",
    );
    ask("Cancel this run?", { label: "End the run", look: "danger solid", dismiss: "Go back", act }, warning);
  }

  const top = remote(signal, { load, draw });
  every(POLL_MS, signal, async () => (!ended || chart.mayGrow()) && !following && update());
  const back = h("a", { class: "back", href: listLink("runs") }, icon("back"), "Runs");
  return {
    element: h("div", { class: "page broad" }, back, top.element, cards.element, asked.element, rest),
  };
}

/** @param {Run} run */
function figures({ bill: { reported, unreported }, ...run }) {
  return facts("figures", [
    ["Agent", run.agent],
    ["User", whose(run)],
    ["Trigger", run.trigger],
    ["Started", moment(run.created_at)],
    ["Model calls", count(reported.calls)],
    ["Tokens", `${count(reported.input_tokens)} in, ${count(reported.output_tokens)} out`],
    ["Cached", percent(reported.cached_tokens, reported.input_tokens)],
    ["Cost", priceOf(reported)],
    ["No usage reported", unreported.calls > 0 && worstCase(unreported)],
  ]);
}
