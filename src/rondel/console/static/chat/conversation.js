// One thread: its turns, and the composer below them.

/** @import { Agent, Me, Run } from "../types.js" */
import { ApiError, call, get, hasStatus, path } from "../api.js";
import { fill, h } from "../dom.js";
import { clipped } from "../format.js";
import { remember, threadLink } from "../router.js";
import { isLive } from "../runs/state.js";
import { drafts } from "../storage.js";
import { every } from "../timing.js";
import { button } from "../ui/controls.js";
import { mark } from "../ui/icons.js";
import { failure, loading } from "../ui/parts.js";
import { encoded } from "./attachments.js";
import { composer } from "./composer.js";
import { news } from "./news.js";
import { outgoing, randomName } from "./outgoing.js";
import { reminders } from "./reminders.js";
import { turn } from "./turn.js";

/**
 * @typedef {{ thread: string, agent: string, user: string | null, tenant: string | null }} Place The thread is "" until it is begun.
 */

const POLL_MS = 4_000;
const TURNS_AT_ONCE = "20";
const NEAR_END_PX = 80;
const UNCONFIRMED = "The server cannot be reached. Send this again: it will not be answered twice.";

/**
 * @param {Place} place
 * @param {{ me: Me, agent?: Agent, signal: AbortSignal, onChange: () => void }} options
 */
export function conversation(place, { me, agent, signal, onChange }) {
  /** What this tab keeps for the thread, through a reload. @param {string} what */
  const kept = (what) => ({
    read: () => drafts.of(me.id)[what + threadLink(place)] ?? "",
    write: (/** @type {string} */ text) => drafts.save(me.id, what + threadLink(place), text),
  });
  const draft = kept("");
  const sent = outgoing(kept("sent "));
  const name = place.thread || sent.thread() || randomName();
  const whose = { agent: place.agent, user: place.user, tenant: place.tenant };
  /** @type {Map<string, ReturnType<typeof turn>>} */
  const turns = new Map();
  /** @type {Set<string>} */
  const retried = new Set();
  const [top, list] = [h("div", { class: "conversation-top" }), h("div", { class: "turns" })];
  const toCome = reminders(place, signal);
  const column = h("div", { class: "column" }, top, list, toCome.element);
  const scroller = h(
    "div",
    { class: "transcript", role: "region", "aria-label": "Conversation", tabindex: 0 },
    column,
  );
  const announcer = h("p", { class: "unseen", role: "status" });
  const live = () => [...turns.values()].filter((one) => isLive(one.run()));
  const writing = composer({
    agent: place.agent,
    draft: draft.read(),
    onDraft: draft.write,
    onSend: send,
    onSteer: steer,
    onStop: () => live()[0]?.stop(),
  });
  const unseen = news(scroller, kept("unseen "), signal);
  /** Told when the thread shows a message whose sending got no reply. */
  let onArrival = writing.confirm;
  let [atEnd, loaded] = [true, !place.thread];
  /** The runs that were steered from here. A message that came too late is a new turn. @type {Set<string>} */
  const steered = new Set();

  /** @param {Run} run @param {boolean} newest */
  function make(run, newest) {
    const onStatus = () => {
      writing.setBusy(live().length > 0);
      unseen.note(made.run(), made.latest);
      if (isLive(made.run())) return;
      fill(announcer, announcement(made.run()));
      if (steered.has(run.id)) poll().catch(() => {});
      else toCome.refresh().catch(() => {});
      onChange();
    };
    const made = turn(run, {
      me,
      signal,
      recent: newest || unseen.awaits(run.id),
      structured: Boolean(agent?.output_schema),
      onStatus,
      onRetry: retry,
      isRetried: () => retried.has(run.id),
      followsOriginal: [...turns.keys()].at(-1) === run.retry_of,
    });
    if (run.retry_of) {
      retried.add(run.retry_of);
      turns.get(run.retry_of)?.draw();
    }
    turns.set(run.id, made);
    unseen.meet(run, made.latest);
    writing.setBusy(live().length > 0);
    return made.element;
  }

  /** @param {string | null} cursor @returns {Promise<{ items: Run[], next: string | null }>} */
  async function read(cursor) {
    try {
      return await get(path`v1/threads/${name}/turns`, signal, { ...whose, cursor, limit: TURNS_AT_ONCE });
    } catch (error) {
      if (hasStatus(error, 404)) return { items: [], next: null };
      throw error;
    }
  }

  /** @param {Run[]} runs Newest first. */
  function merge(runs) {
    const arrived = sent.findIn(runs);
    if (runs.length && !place.thread) begin();
    if (runs.length && !turns.size) fill(top);
    for (const run of runs.toReversed()) {
      if (turns.has(run.id)) turns.get(run.id)?.update(run);
      else list.append(make(run, run === runs[0]));
    }
    if (arrived !== null) onArrival(arrived);
  }

  /** The new thread now exists, so it gets an address, and what is kept for it moves there. */
  function begin() {
    const stores = [draft, kept("sent ")];
    const texts = stores.map((one) => one.read());
    for (const one of stores) one.write("");
    place.thread = name;
    for (const [at, one] of stores.entries()) one.write(texts[at]);
    remember(threadLink(place));
    onChange();
  }

  /** @param {string | null} cursor */
  function offerEarlier(cursor) {
    const earlier = async () => {
      const { items, next } = await read(cursor);
      const below = scroller.scrollHeight - scroller.scrollTop;
      list.prepend(...items.toReversed().map((run) => make(run, false)));
      offerEarlier(next);
      scroller.scrollTop = scroller.scrollHeight - below;
      scroller.focus({ preventScroll: true });
    };
    fill(top, cursor && h("div", { class: "more" }, button("Show earlier messages", earlier)));
  }

  async function open() {
    fill(top, loading(3));
    try {
      const { items, next } = await read(null);
      // A message that was sent meanwhile goes after those before it.
      const newer = [...list.children];
      merge(items);
      list.append(...newer);
      loaded = true;
      if (turns.size) offerEarlier(next);
      else fill(top, welcome(place, agent));
      toCome.refresh().catch(() => {});
    } catch (error) {
      fill(top, failure(error, open));
    }
  }

  /** @param {string} input @param {File[]} given */
  async function send(input, given) {
    await post("v1/runs", { agent: place.agent, user: place.user, thread: name, input }, given);
  }

  /** @param {string} input @param {File[]} given */
  async function steer(input, given) {
    const run = live()[0]?.run();
    await (run ? post(path`v1/runs/${run.id}/steer`, { input }, given) : send(input, given));
  }

  /** @param {string} address @param {{ input: string, [more: string]: unknown }} message @param {File[]} given */
  async function post(address, message, given) {
    const files = given.length ? await Promise.all(given.map(encoded)) : undefined;
    const key = sent.begin(message.input, given, name, loaded);
    const request = { query: { tenant: place.tenant }, headers: { "Idempotency-Key": key } };
    atEnd = true;
    const run = await replyOrArrival(call("POST", address, { ...request, body: { ...message, files } }));
    sent.end();
    if (signal.aborted || !run) return;
    if (run.joined?.kind === "steering") steered.add(run.id);
    if (run.joined && turns.has(run.id)) {
      sent.findIn([run]);
      turns.get(run.id)?.joined(run);
    } else merge([run]);
    onChange();
  }

  /**
   * Null where the reply is lost or late, and the thread shows that the message is stored.
   * @param {Promise<Run>} reply
   * @returns {Promise<Run | null>}
   */
  async function replyOrArrival(reply) {
    const arrival = new Promise((resolve) => {
      onArrival = () => resolve(null);
    });
    try {
      return await Promise.race([reply, arrival]);
    } catch (error) {
      await poll().catch(() => {});
      if (!sent.thread()) return null;
      if (error instanceof ApiError && !error.passing) sent.end();
      throw hasStatus(error, 0) ? new Error(UNCONFIRMED) : error;
    } finally {
      onArrival = writing.confirm;
    }
  }

  async function poll() {
    if (!loaded || !(place.thread || sent.thread())) return;
    merge((await read(null)).items);
    await toCome.refresh();
  }

  /** @param {Run} run */
  async function retry(run) {
    const again = await call("POST", path`v1/runs/${run.id}/retry`).catch(async (error) => {
      await poll().catch(() => {});
      if (!retried.has(run.id)) throw error;
    });
    if (signal.aborted) return;
    atEnd = true;
    if (again) merge([again]);
    writing.focus();
    onChange();
  }

  // The end stays in view, unless the person has scrolled up to read.
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const gap = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    atEnd = scroller.scrollTop < lastTop ? gap < 2 : atEnd || gap < NEAR_END_PX;
    lastTop = scroller.scrollTop;
  });
  const growth = new ResizeObserver(() => atEnd && scroller.scrollTo(0, scroller.scrollHeight));
  growth.observe(column);
  growth.observe(scroller);
  signal.addEventListener("abort", () => growth.disconnect());
  list.addEventListener("click", (event) => {
    if (event.target instanceof Element && event.target.closest("summary")) atEnd = false;
  });

  /** @param {DragEvent} event */
  function dropped(event) {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    if (event.type === "drop") writing.attach(event.dataTransfer.files);
  }

  if (place.thread) open();
  else fill(top, welcome(place, agent));
  if (!place.thread) poll().catch(() => {});
  every(POLL_MS, signal, poll);
  const element = h(
    "div",
    { class: "conversation", ondragover: dropped, ondrop: dropped },
    scroller,
    h("div", { class: "below" }, unseen.element, writing.element),
    announcer,
  );
  return { element, focus: writing.focus };
}

/** @param {Place} place @param {Agent} [agent] */
function welcome(place, agent) {
  const about = agent
    ? agent.description || "Write a message below, or drop a file here."
    : "This server has no agent of that name.";
  return h(
    "div",
    { class: "welcome" },
    mark(),
    h("p", { class: "welcome-title" }, `Talk to ${place.agent}`),
    h("p", {}, about),
    !place.user && h("p", { class: "hint" }, "Personal memory needs a user. Choose one under Change."),
  );
}

/** For a screen reader, which is spared the answer's growing word by word. @param {Run} run */
function announcement({ status, output, waiting_for }) {
  const asked = waiting_for?.find(({ kind }) => kind !== "approval");
  if (status === "waiting")
    return asked ? asked.text || `Waiting for ${asked.tool}.` : "A tool call needs approval.";
  return typeof output === "string" ? clipped(output, 2_000) : `The run is ${status}.`;
}
