// What a run waits for, other than an approval: an answer, a sign-in or a result from elsewhere.

/** @import { Me, Question, Run, Schema, Wait } from "../types.js" */
import { call, hasStatus, path } from "../api.js";
import { fill, h } from "../dom.js";
import { moment } from "../format.js";
import { drafts } from "../storage.js";
import { button, field, form, input, messageOf, select, toast } from "../ui/controls.js";

const TOO_LATE = "This is no longer open, so your answer was not passed on.";

/** @param {Me} me @param {() => void} onAnswered */
export function questionCards(me, onAnswered) {
  const element = h("div", { class: "stack cards" });
  /** @type {Map<string, HTMLElement>} */
  const cards = new Map();

  /** A card that is still open stays as it is, with whatever has been typed into it. @param {Run} run */
  function show(run) {
    const waits = run.status === "waiting" && !run.parent ? (run.waiting_for ?? []) : [];
    for (const [id, card] of cards) {
      if (waits.some((wait) => wait.id === id)) continue;
      card.remove();
      cards.delete(id);
    }
    for (const wait of waits) {
      const question = run.questions?.find(({ id }) => id === wait.id);
      const mayAct = (question || wait.url) && me.role !== "approver";
      if (cards.has(wait.id) || !(mayAct || wait.kind === "result" || wait.kind === "timer")) continue;
      /** @param {object} body */
      const send = async (body) => {
        try {
          await call("POST", path`v1/questions/${wait.id}`, { body: { ...body, user: run.user } });
        } catch (error) {
          if (!hasStatus(error, 409)) throw error;
          toast(/expired|closed/.test(messageOf(error)) ? TOO_LATE : "This has been answered already.");
        }
        drafts.save(me.id, wait.id, "");
        onAnswered();
      };
      const card = question
        ? questionCard(question, send, me)
        : wait.url
          ? signInCard(wait, send)
          : resultCard(wait);
      cards.set(wait.id, card);
      element.append(card);
    }
    if (!cards.size) fill(element);
  }

  return { element, show };
}

/** @typedef {(body: object) => Promise<void>} Send */

/** @param {Wait} wait */
function resultCard({ kind, tool, text, until }) {
  if (kind === "timer") return h("p", { class: "hint" }, `It sleeps until ${moment(until)}.`);
  return h(
    "section",
    { class: "approval open", "aria-label": "Work in progress" },
    text && h("p", { class: "approval-title" }, text),
    h("p", { class: "hint" }, "Waiting for the result of ", h("code", {}, tool), `, until ${moment(until)}`),
  );
}

/** @param {Wait} wait @param {Send} send */
function signInCard(wait, send) {
  return h(
    "section",
    { class: "approval open", "aria-label": "Sign-in" },
    h("p", { class: "approval-title" }, wait.text),
    h("div", { class: "actions" }, outward(wait.url ?? "", "Sign in", "button primary"), declineButton(send)),
  );
}

/** @param {Question} question @param {Send} send @param {Me} me */
function questionCard({ id, tool, text, choices, schema, url }, send, me) {
  /** @type {[string, Schema][]} */
  const properties = Object.entries(schema?.properties ?? {});
  const fields = properties.map(([name, shape]) => formField(name, shape, schema?.required?.includes(name)));
  const free = schema ? null : input(drafts.of(me.id)[id], { required: true });
  free?.addEventListener("input", () => drafts.save(me.id, id, free.value));
  const answer = () => free?.value ?? Object.fromEntries(fields.map(({ name, read }) => [name, read()]));
  return h(
    "section",
    { class: "approval open", "aria-label": "Question" },
    h("p", { class: "hint" }, h("code", {}, tool), " asks"),
    h("p", { class: "approval-title" }, text),
    url && h("p", {}, outward(url, url)),
    form(
      "stack",
      () => send({ answer: answer() }),
      fields.map((one) => one.element),
      free && field("Your answer", free),
      h(
        "div",
        { class: "actions" },
        button(free || fields.length ? "Answer" : "Accept", null, { look: "primary" }),
        free && choices.map((choice) => button(choice, () => send({ answer: choice }))),
        declineButton(send),
      ),
    ),
  );
}

/** @param {string} name @param {Schema} shape @param {boolean} required */
function formField(name, shape, required) {
  const multiple = shape.type === "array";
  /** @type {unknown[] | undefined} */
  const values = shape.type === "boolean" ? [true, false] : (shape.items ?? shape).enum;
  const labels = (shape.items ?? shape).enumNames ?? [];
  const options = values?.map((value, place) => [`${value}`, `${labels[place] ?? value}`]);
  const given = `${shape.default ?? ""}`;
  const control = options
    ? select(multiple ? options : [["", ""], ...options], given, { required, multiple })
    : input(given, { required });
  const read = () => {
    if (!control.value) return undefined;
    const isList = multiple && control instanceof HTMLSelectElement;
    return isList ? [...control.selectedOptions].map(({ value }) => value) : control.value;
  };
  return { name, read, element: field(shape.title ?? name, control, shape.description) };
}

/** @param {Send} send */
function declineButton(send) {
  return button("Decline", () => send({ decline: true }), { look: "quiet" });
}

/** @param {string} href @param {string} label @param {string} [look] */
function outward(href, label, look) {
  return /^https?:/i.test(href)
    ? h("a", { href, class: look, target: "_blank", rel: "noopener noreferrer" }, label)
    : href;
}
