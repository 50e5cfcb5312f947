// The start: find out who is here, and show the console or the sign-in page.

import { applyTheme } from "./account.js";
import { ApiError, call, get, session } from "./api.js";
import { fill, h } from "./dom.js";
import { current, forgetPlaces, remember } from "./router.js";
import { shell } from "./shell.js";
import { sayLinkFailed, signIn, signInPage, whoIs } from "./sign-in.js";
import { browser, drafts } from "./storage.js";
import { latest } from "./timing.js";
import { messageOf, toast } from "./ui/controls.js";
import { closeDialogs } from "./ui/dialog.js";
import { failure } from "./ui/parts.js";

const root = /** @type {HTMLElement} */ (document.getElementById("app"));
const renew = latest(new AbortController().signal);
// A link, or a sign-in in another tab, can put someone else in this person's place.
let shownTo = "";

async function start() {
  const signal = renew();
  forgetPlaces();
  const { name, params } = current();
  let problem = "";
  if (name === "sign-in") {
    remember("#/"); // The token must not stay in the history.
    problem = await signIn({ token: params.token ?? "" }).then(() => "", messageOf);
  }
  if (!browser.get("csrf")) return askToSignIn(problem);
  try {
    const [me, agents] = await Promise.all([get("v1/me", signal), get("v1/agents", signal)]);
    session.addEventListener("lapsed", () => askToSignIn("Your session has ended. Sign in again."), {
      signal,
    });
    shell(root, { me, agents: agents.items, signal, signOut });
    if (problem) sayLinkFailed(problem, me, signOut);
    else if (shownTo && shownTo !== me.id) toast(`You are now signed in as ${whoIs(me)}.`);
    shownTo = me.id;
  } catch (error) {
    if (signal.aborted) return;
    if (error instanceof ApiError && !error.passing) return askToSignIn(problem);
    fill(
      root,
      h("main", { class: "entrance" }, h("h1", { class: "unseen" }, "Rondel"), failure(error, start)),
    );
  }
}

/** The address stays, so a deep link still leads to its page afterwards. @param {string} problem */
function askToSignIn(problem) {
  renew();
  shownTo = "";
  closeDialogs();
  signInPage(root, problem, start);
}

async function signOut() {
  await call("DELETE", "console/session");
  browser.set("csrf", "");
  drafts.clear();
  remember("#/");
  askToSignIn("");
}

addEventListener("hashchange", () => current().name === "sign-in" && start());
// Another tab has signed in or out, and this one must not act for someone whom it does not show.
addEventListener("storage", (event) => event.key?.endsWith(`${location.pathname} csrf`) && start());
applyTheme();
start();
