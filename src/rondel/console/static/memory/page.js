// What is known about one person, for them or for whoever acts for them.

/** @import { Context, Page, Query } from "../types.js" */
import { request, unreachable } from "../api.js";
import { h } from "../dom.js";
import { link } from "../router.js";
import { button, form, messageOf } from "../ui/controls.js";
import { empty, heading, section } from "../ui/parts.js";
import { personFields } from "../ui/people.js";
import { memories } from "./items.js";
import { profile } from "./profile.js";

const DOWNLOAD_MS = 60_000;

/** @param {Context} context @returns {Page} */
export function memoryPage({ me, params, signal }) {
  /** @type {Query} */
  const who = me.user ? {} : { user: params.user, tenant: params.tenant };
  const known = Boolean(me.user || who.user);
  const save = button("Export", () => download(who), { icon: "download" });
  const lead = `What the agents remember about ${me.user ? "you" : (who.user ?? "a person")}.`;

  function chooser() {
    const person = personFields(me, who, { required: true });
    const submit = () => {
      location.hash = link("memory", null, person.read());
    };
    return form("filters person", submit, person.fields, button("Show", null));
  }

  function content() {
    if (!known)
      return empty(
        "memory",
        "Whose memory?",
        "Name a user to see, correct or delete what is known about them.",
      );
    const card = profile(who, signal);
    const panes = [
      section("Memories", memories(who, signal, card.refresh)),
      section("Profile", card.element),
    ];
    return h("div", { class: "memory-panes" }, panes);
  }

  return {
    element: h(
      "div",
      { class: "page" },
      heading("Memory", lead, known && save),
      !me.user && chooser(),
      content(),
    ),
  };
}

/** A plain link would fail without a word. @param {Query} who */
async function download(who) {
  try {
    const response = await request("GET", "v1/memory/export", { query: who });
    const href = URL.createObjectURL(await response.blob().catch(unreachable));
    h("a", { href, download: "memory.json" }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_MS);
  } catch (error) {
    throw new Error(`Nothing was exported. ${messageOf(error)}`);
  }
}
