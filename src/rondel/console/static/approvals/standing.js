// Standing approvals: the fields that give one, and the list of those in force.

/** @import { Approval, Me } from "../types.js" */
import { call, hasStatus, path } from "../api.js";
import { fill, h } from "../dom.js";
import { revealed, time, whose, words } from "../format.js";
import { pretty } from "../json.js";
import { link } from "../router.js";
import { button, segments, toast } from "../ui/controls.js";
import { empty, facts } from "../ui/parts.js";

/**
 * @typedef {object} Standing
 * @property {string} id
 * @property {string} run_id
 * @property {string} agent
 * @property {string} tenant
 * @property {string | null} user
 * @property {string} thread
 * @property {string} tool
 * @property {"run" | "thread"} allow
 * @property {Record<string, unknown>} same
 * @property {"staff" | "user"} approver
 * @property {string | null} by
 * @property {string} created_at
 */

const REACHES = [
  ["run", "This run"],
  ["thread", "This thread"],
];

/**
 * The API's rule for deciding and for revoking, so that no button is shown which it would refuse.
 * @param {{ approver: string }} approval
 * @param {Me} me
 */
export function mayDecide({ approver }, { role }) {
  return approver === "staff" ? role === "admin" || role === "approver" : role !== "approver";
}

/**
 * The arguments that came from untrusted text start ticked, since a stranger would want to change those.
 * @param {Approval} approval
 */
export function standingFields({ tool, schema, from_sources: found }) {
  let allow = "run";
  const effect = h("p", { class: "hint", role: "status" });
  const boxes = Object.keys(schema.properties ?? {}).map((name) => {
    const checked = found.some(({ argument }) => argument === name);
    return h("input", { type: "checkbox", value: name, checked, onchange: explain });
  });
  const same = () => boxes.filter((box) => box.checked).map((box) => box.value);

  function explain() {
    const held = same().length ? `with the same ${revealed(same().join(", "))}` : "with any arguments";
    fill(effect, `For this ${allow}, later calls of `, h("code", {}, tool), ` ${held} will run unasked.`);
  }

  const reach = segments("Approve later calls for", REACHES, allow, (chosen) => {
    allow = chosen;
    explain();
  });
  const ticks = boxes.map((box) => h("label", {}, box, revealed(words(box.value))));
  const legend = h("legend", {}, "Only while these stay the same");
  explain();
  return {
    element: [
      h("div", {}, reach),
      ticks.length > 0 && h("fieldset", { class: "ticks" }, legend, ticks),
      effect,
    ],
    read: () => ({ allow, same: same() }),
  };
}

/** @param {Standing[]} all @param {Me} me @param {() => unknown} onRevoked */
export function standingList(all, me, onRevoked) {
  if (!all.length) {
    return empty(
      "approvals",
      "No standing approvals",
      "Approve a call for its run or thread, and it appears here.",
    );
  }

  /** @param {Standing} one */
  function row(one) {
    const revoke = async () => {
      // One that has lapsed or been revoked meanwhile is gone all the same.
      await call("DELETE", path`v1/standing-approvals/${one.id}`).catch((error) => {
        if (!hasStatus(error, 404)) throw error;
      });
      toast("The standing approval is revoked.");
      await onRevoked();
    };
    const reach =
      one.allow === "run" ? "for one run" : ["for the thread ", h("bdi", {}, revealed(one.thread))];
    /** @type {[string, string][]} */
    const held = Object.entries(one.same).map(([name, value]) => [
      revealed(words(name)),
      value === null ? "Left out" : revealed(pretty(value)),
    ]);
    const given = h("a", { href: link("runs", one.run_id) }, one.by ? `Given by ${one.by}` : "Given");
    const about = [
      h("p", {}, h("code", {}, one.tool), " ", reach, held.length ? ", only with" : ", with any arguments"),
      held.length > 0 && facts("pairs", held),
      h("p", { class: "hint" }, `${one.agent} · ${whose(one)} · `, given, " ", time(one.created_at)),
    ];
    return h(
      "li",
      {},
      h("div", {}, about),
      mayDecide(one, me) && button("Revoke", revoke, { look: "small danger" }),
    );
  }

  return h("ul", { class: "card rows standing", "aria-label": "Standing approvals" }, all.map(row));
}
