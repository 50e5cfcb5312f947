// What is known about one person, for them or for whoever acts for them.

/** @import { Context, Page, Query } from "../types.js" */
import { withQuery } from "../api.js";
import { h } from "../dom.js";
import { link } from "../router.js";
import { button, form } from "../ui/controls.js";
import { icon } from "../ui/icons.js";
import { empty, heading, section } from "../ui/parts.js";
import { personFields } from "../ui/people.js";
import { memories } from "./items.js";
import { profile } from "./profile.js";

/** @param {Context} context @returns {Page} */
export function memoryPage({ me, params, signal }) {
  /** @type {Query} */
  const who = me.user ? {} : { user: params.user, tenant: params.tenant };
  const known = Boolean(me.user || who.user);
  const save = h(
    "a",
    { class: "button", href: withQuery("v1/memory/export", who), download: "memory.json" },
    icon("download"),
    "Export",
  );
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
