// Who is signed in, the theme, and the way out.

/** @import { Me } from "./types.js" */
import { h } from "./dom.js";
import { words } from "./format.js";
import { browser } from "./storage.js";
import { button, segments } from "./ui/controls.js";
import { dialog } from "./ui/dialog.js";
import { icon } from "./ui/icons.js";
import { facts } from "./ui/parts.js";

const THEMES = ["system", "light", "dark"].map((name) => [name, words(name)]);

export function applyTheme(theme = browser.get("theme") || "system") {
  browser.set("theme", theme);
  document.documentElement.dataset.theme = theme;
}

/** @param {Me} me @param {() => Promise<void>} signOut */
export function accountButton(me, signOut) {
  const open = () => {
    const about = facts("pairs", [
      ["Role", words(me.role)],
      ["User", me.user],
      ["Tenant", me.tenant ?? "All tenants"],
      ["Signed in with", me.id.startsWith("key_") ? `The key ${me.name ?? me.id}` : "A one-time link"],
      ["Theme", segments("Theme", THEMES, browser.get("theme"), applyTheme)],
    ]);
    dialog("Account", about, h("div", { class: "actions end" }, button("Sign out", signOut)));
  };
  const name = h("strong", {}, me.user ?? words(me.role));
  return h(
    "button",
    { type: "button", class: "account", onclick: open },
    h("span", { class: "avatar" }, icon("person")),
    h("span", { class: "unseen" }, "Account: "),
    h("span", { class: "account-name" }, name, h("small", {}, me.tenant ?? "All tenants")),
  );
}
