// The page for someone without a session.

import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { setTitle } from "./router.js";
import { browser } from "./storage.js";
import { button, field, form, input } from "./ui/controls.js";
import { mark } from "./ui/icons.js";
import { notice } from "./ui/parts.js";

/** @param {{ key: string } | { token: string }} body */
export async function signIn(body) {
  browser.set("csrf", (await call("POST", "console/session", { body })).csrf);
}

/** @param {HTMLElement} root @param {string} problem @param {() => Promise<void>} onSignedIn */
export function signInPage(root, problem, onSignedIn) {
  const key = input("", {
    type: "password",
    required: true,
    placeholder: "rk_…",
    autocomplete: "current-password",
  });
  const submit = () => signIn({ key: key.value }).then(onSignedIn);
  const help = h(
    "p",
    { class: "hint" },
    ["No key? Open the link that ", h("code", {}, "rondel console"), " prints, or make a key with "],
    [h("code", {}, "rondel keys create --role admin"), "."],
  );
  const card = h(
    "div",
    { class: "card stack" },
    problem ? h("div", { role: "alert" }, notice("warn", problem)) : null,
    form("stack", submit, field("API key", key), button("Sign in", null, { look: "primary" })),
  );
  setTitle("Sign in");
  fill(root, h("main", { class: "entrance" }, mark(), h("h1", {}, "Sign in to Rondel"), card, help));
  key.focus();
}
