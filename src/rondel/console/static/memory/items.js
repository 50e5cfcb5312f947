// A person's facts and episodes: finding, adding, correcting and deleting them.

/** @import { Query } from "../types.js" */
import { call, path } from "../api.js";
import { h } from "../dom.js";
import { clipped, plural, time, words } from "../format.js";
import { link } from "../router.js";
import { button, field, form, input, segments, textarea, toast } from "../ui/controls.js";
import { ask } from "../ui/dialog.js";
import { empty, tag } from "../ui/parts.js";
import { paged } from "../ui/remote.js";

/**
 * @typedef {{ id: string, kind: string, text: string, at: string, current: boolean, preference: boolean, runs: string[] }} Item
 */

const VIEWS = [
  ["fact", "Facts"],
  ["episode", "Episodes"],
  ["history", "With history"],
];

/** @param {Item} item */
const quoted = (item) => h("blockquote", { class: "quote verbatim" }, clipped(item.text, 500));

/** @param {Query} who @param {AbortSignal} signal @param {() => void} onChange */
export function memories(who, signal, onChange) {
  const search = input("", {
    type: "search",
    maxlength: 2_000,
    placeholder: "Search by meaning",
    "aria-label": "Search memories",
  });
  let [view, query] = ["fact", ""];

  /** @type {ReturnType<typeof paged>} */
  const list = paged(signal, {
    source: () => [
      "v1/memory",
      { ...who, q: query, ...(view === "history" ? { history: "true" } : { kind: view }) },
    ],
    /** @param {Item[]} items */
    draw(items) {
      if (items.length)
        return h(
          "ul",
          { class: "card rows", "aria-label": query ? "Best matches" : "Memories" },
          items.map(row),
        );
      if (query) return noMatch();
      if (view === "episode")
        return empty("memory", "No episodes", "An episode is a message as it was said.");
      return empty(
        "memory",
        who.user ? `No facts about “${clipped(who.user, 80)}”` : "No facts yet",
        "An agent with memory keeps lasting facts from what is said to it.",
      );
    },
  });

  function noMatch() {
    const among = view === "history" ? "memory" : view;
    const clear = () => {
      search.value = "";
      search.focus();
      return find();
    };
    const text = `No ${among} matches “${clipped(query, 80)}”.`;
    return empty("memory", "No match", text, button("Clear the search", clear));
  }

  /** @param {string} method @param {string} address @param {unknown} [body] */
  async function change(method, address, body) {
    const answer = await call(method, address, { query: who, body });
    onChange();
    return answer;
  }

  /** The list is redrawn once the focus is back in it. @param {HTMLDialogElement} dialog */
  const thenRefresh = (dialog) => dialog.addEventListener("close", list.refresh);

  function add() {
    const text = textarea("", { required: true });
    const act = () => change("POST", "v1/memory", { items: [{ text: text.value }] });
    thenRefresh(ask("Add a fact", { label: "Add", act }, field("Fact", text)));
  }

  /** @param {Item} item */
  function correct(item) {
    const text = textarea(item.text, { required: true });
    const act = () => change("PATCH", path`v1/memory/${item.id}`, { text: text.value });
    const hint = "The old wording stays as history, and agents no longer see it.";
    thenRefresh(ask("Correct this fact", { label: "Save", act }, field("Fact", text, hint)));
  }

  /** @param {Item} item */
  function remove(item) {
    const address = path`v1/memory/${item.id}`;
    const others = h("div", { class: "stack" });
    const named = call("DELETE", address, { query: { ...who, dry_run: "true" } }).then(({ items }) => {
      const rest = /** @type {Item[]} */ (items).slice(1);
      if (rest.length) others.append(h("p", {}, "These go with it:"), ...rest.map(quoted));
    });
    // A failure is shown when the person goes on.
    named.catch(() => {});
    const act = async () => {
      await named;
      const { items } = await change("DELETE", address);
      toast(`Deleted ${plural(items.length, "memory", "memories")}.`);
    };
    const warning = h("p", {}, "This is for good. The conversation itself stays in its thread.");
    thenRefresh(
      ask(
        "Delete this memory?",
        { label: "Delete", look: "danger solid", act },
        quoted(item),
        others,
        warning,
      ),
    );
  }

  /** @param {Item} item */
  function row(item) {
    const about = h(
      "p",
      { class: "byline hint" },
      view === "history" && tag(words(item.kind)),
      item.preference && tag("Preference"),
      !item.current && tag("Replaced", "warn"),
      time(item.at),
      item.runs.length > 0 && h("a", { href: link("runs", item.runs[0]) }, "Where it was said"),
    );
    const actions = h(
      "div",
      { class: "actions" },
      item.kind === "fact" &&
        item.current &&
        button("Correct", () => correct(item), { look: "quiet bare", icon: "edit" }),
      button("Delete", () => remove(item), { look: "quiet bare", icon: "trash" }),
    );
    const text = h("p", { class: `verbatim ${item.current ? "" : "muted"}`, dir: "auto" }, item.text);
    return h("li", {}, h("div", {}, text, about), actions);
  }

  function find() {
    query = search.value.trim();
    return list.reload();
  }

  /** @param {string} chosen */
  function choose(chosen) {
    view = chosen;
    find();
  }

  search.addEventListener("input", () => query && !search.value && find());
  const tools = h(
    "div",
    { class: "toolbar" },
    segments("Show", VIEWS, view, choose),
    form("", find, search),
    button("Add a fact", add, { icon: "plus" }),
  );
  return [tools, list.element];
}
