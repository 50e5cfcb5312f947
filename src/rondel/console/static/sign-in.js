// The page for someone without a session.

/** @import { Me } from "./types.js" */
import { call } from "./api.js";
import { fill, h } from "./dom.js";
import { setTitle } from "./router.js";
import { browser } from "./storage.js";
import { button, field, form, input } from "./ui/controls.js";
import { dialog } from "./ui/dialog.js";
import { mark } from "./ui/icons.js";
import { notice } from "./ui/parts.js";

/** @param {{ key: string } | { token: string }} body */
export async function signIn(body) {
  browser.set("csrf", (await call("POST", "console/session", { body })).csrf);
}

/** Such as "ana at acme (user)". @param {Me} me */
export function whoIs({ user, name, role, tenant }) {
  const where = tenant && tenant !== "default" ? ` at ${tenant}` : "";
  return user || name ? `${user ?? name}${where} (${role})` : `${role}${where}`;
}

/**
 * Otherwise they would take the session that they already had for the link's.
 * @param {string} problem @param {Me} me @param {() => Promise<void>} signOut
 */
export function sayLinkFailed(problem, me, signOut) {
  const stay = button("Stay signed in", () => shown.close(), { look: "primary" });
  const shown = dialog(
    "The link did not sign you in",
    h("div", { role: "alert" }, problemNotice(problem)),
    h("p", {}, "You are still signed in as ", h("strong", {}, whoIs(me)), "."),
    h("div", { class: "actions end" }, button("Sign out", signOut), stay),
  );
  stay.focus();
}

/** The server puts a command between backticks. @param {string} problem */
function problemNotice(problem) {
  return notice(
    "warn",
    problem.split("`").map((part, place) => (place % 2 ? h("code", {}, part) : part)),
  );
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
    problem ? h("div", { role: "alert" }, problemNotice(problem)) : null,
    form("stack", submit, field("API key", key), button("Sign in", null, { look: "primary" })),
  );
  setTitle("Sign in");
  fill(root, h("main", { class: "entrance" }, mark(), h("h1", {}, "Sign in to Rondel"), card, help));
  key.focus();
}
