// One request in the inbox, with what led to it.

/** @import { Approval, Me, Run, RunEvent } from "../types.js" */
import { get, path } from "../api.js";
import { h } from "../dom.js";
import { time, whose } from "../format.js";
import { link } from "../router.js";
import { legList } from "../runs/legs.js";
import { message } from "../runs/message.js";
import { flags } from "../runs/state.js";
import { every } from "../timing.js";
import { facts, section } from "../ui/parts.js";
import { remote } from "../ui/remote.js";
import { approvalCard } from "./card.js";

/** @param {string} id @param {Me} me @param {AbortSignal} signal @param {() => void} onDecided */
export function approvalInContext(id, me, signal, onDecided) {
  const address = path`v1/approvals/${id}`;

  /** @param {AbortSignal} signal @returns {Promise<[Approval, Run, { items: RunEvent[] }]>} */
  async function load(signal) {
    const approval = await get(address, signal);
    const run = path`v1/runs/${approval.run_id}`;
    return Promise.all([approval, get(run, signal), get(`${run}/journal`, signal)]);
  }

  /** @param {Awaited<ReturnType<typeof load>>} loaded */
  function draw([approval, run, journal]) {
    const card = approvalCard(approval, me, onDecided);
    if (approval.status === "open") every(5_000, signal, async () => card.update(await get(address, signal)));

    const asked = journal.items.find(
      (event) => event.type === "approval.requested" && event.approval.id === id,
    );
    const before = journal.items.filter((event) => asked && event.id < asked.id);
    const finished = new Set(before.filter(({ type }) => type === "leg.finished").map(({ leg }) => leg));
    const legs = legList({ showChildren: !me.user });
    for (const event of before) if (finished.has(event.leg)) legs.apply(event);

    const about = facts("pairs", [
      ["Agent", approval.agent],
      ["User", whose(approval)],
      ["Trigger", run.trigger],
      ["Asked", time(approval.created_at)],
      ["Flags", run.flags.length > 0 && flags(run)],
      ["Run", h("a", { href: link("runs", run.id) }, "See its flow chart")],
    ]);
    return [
      card.element,
      section("The message behind it", h("div", { class: "card stack" }, message(run), h("hr"), about)),
      legs.size() > 0 && section("What the agent did first", legs.element),
    ];
  }

  return remote(signal, { load, draw }).element;
}
