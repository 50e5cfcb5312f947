// The profile card, which every turn is told.

/** @import { Query } from "../types.js" */
import { call, get } from "../api.js";
import { h } from "../dom.js";
import { words } from "../format.js";
import { button, field, input, select } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { remote } from "../ui/remote.js";

/** @typedef {{ values: Record<string, string>, editable: string[] | null }} Profile */

/** @param {string[]} editable The keys that the application lets a person set. */
function whyFixed(editable) {
  const names = editable.map((key) => words(key).toLowerCase()).join(", ");
  const yours = names ? `you can change only these: ${names}` : "you cannot change it here";
  return `They trust it, so ${yours}. Ask whoever runs this service to correct ${names ? "the rest" : "it"}.`;
}

/** @param {Query} who @param {AbortSignal} signal */
export function profile(who, signal) {
  /** @param {string} key @param {string | null} value */
  const set = (key, value) => call("PATCH", "v1/profile", { query: who, body: { values: { [key]: value } } });

  /** @param {HTMLDialogElement} dialog */
  const thenRefresh = (dialog) => dialog.addEventListener("close", card.refresh);

  /** @param {string[] | null} offered */
  function add(offered) {
    const key = offered
      ? select(
          offered.map((name) => [name, words(name)]),
          offered[0],
        )
      : input("", { required: true, maxlength: 64 });
    const value = input("", { required: true, maxlength: 1_000 });
    const act = () => set(key.value.trim(), value.value);
    thenRefresh(ask("Add to the profile", { label: "Add", act }, field("Name", key), field("Value", value)));
  }

  /** @param {string} key @param {string} before */
  function edit(key, before) {
    const value = input(before, { maxlength: 1_000 });
    const act = () => set(key, value.value.trim() || null);
    thenRefresh(
      ask(
        "Edit the profile",
        { label: "Save", act },
        field(words(key), value, "Leave it empty to remove it."),
      ),
    );
  }

  /** @param {Profile} loaded */
  function draw({ values, editable }) {
    const rows = Object.entries(values).map(([key, value]) => {
      const change = button(`Edit ${key}`, () => edit(key, value), { look: "quiet bare", icon: "edit" });
      const pair = h("div", {}, h("p", { class: "hint" }, words(key)), h("p", { dir: "auto" }, value));
      return h("li", {}, pair, (editable?.includes(key) ?? true) && change);
    });
    const offered = editable?.filter((key) => !Object.hasOwn(values, key)) ?? null;
    return h(
      "div",
      { class: "stack" },
      h(
        "ul",
        { class: "card rows" },
        rows.length ? rows : h("li", { class: "muted" }, "The profile is empty."),
      ),
      h(
        "p",
        { class: "hint" },
        "Agents with memory are told this on every turn. ",
        editable && whyFixed(editable),
      ),
      offered?.length !== 0 &&
        h(
          "div",
          {},
          button("Add an entry", () => add(offered), { icon: "plus" }),
        ),
    );
  }

  /** @type {ReturnType<typeof remote>} */
  const card = remote(signal, { load: (signal) => get("v1/profile", signal, who), draw });
  return card;
}
