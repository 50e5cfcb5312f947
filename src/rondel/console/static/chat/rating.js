// Thumbs up and down on an answer, and a comment to go with either.

/** @import { Me, Run } from "../types.js" */
import { call, path } from "../api.js";
import { fill, h } from "../dom.js";
import { drafts } from "../storage.js";
import { button, field, form, textarea } from "../ui/controls.js";

const HINTS = {
  user: "Your rating is saved. Staff can read it and your comment.",
  staff: "This is saved as staff's rating. The user does not see it, and their own stays.",
};

/** @param {Run} run @param {Me} me */
export function rating(run, me) {
  const draftName = `comment ${run.id}`;
  const thumbs = {
    up: button("Good answer", () => rate("up"), { look: "quiet bare small", icon: "thumb" }),
    down: button("Bad answer", () => rate("down"), { look: "quiet bare small down", icon: "thumb" }),
  };
  const comment = h("div", { class: "comment" });
  const by = me.role === "user" ? "user" : "staff";
  const own = (/** @type {Run} */ { feedback }) => feedback.find((one) => one.by === by);
  let given = own(run);

  /** @param {string | null} rating @param {string | null | undefined} text */
  async function store(rating, text) {
    const body = { rating, comment: (rating && text) || null };
    given = own(await call("POST", path`v1/runs/${run.id}/feedback`, { body }));
  }

  /** The same thumb again takes the rating back. @param {"up" | "down"} chosen */
  async function rate(chosen) {
    await store(given?.rating === chosen ? null : chosen, given?.comment);
    draw(!given?.comment);
    comment.scrollIntoView({ block: "nearest" });
  }

  function close() {
    drafts.save(me.id, draftName, "");
    draw(false);
    if (given) thumbs[given.rating].focus();
  }

  function editor() {
    const text = textarea(drafts.of(me.id)[draftName] ?? given?.comment ?? "");
    text.addEventListener("input", () => drafts.save(me.id, draftName, text.value));
    const submit = () => store(given?.rating ?? null, text.value.trim()).then(close);
    const actions = h(
      "div",
      { class: "actions" },
      button("Send the comment", null, { look: "small primary" }),
      button(given?.comment ? "Cancel" : "No comment", close, { look: "small quiet" }),
    );
    return form("stack", submit, field("Comment (optional)", text, HINTS[by]), actions);
  }

  function edit() {
    draw(true);
    comment.querySelector("textarea")?.focus();
  }

  /** @param {boolean} isEditing */
  function draw(isEditing) {
    for (const [name, thumb] of Object.entries(thumbs)) thumb.ariaPressed = `${given?.rating === name}`;
    if (given && isEditing) return fill(comment, editor());
    fill(
      comment,
      given?.comment &&
        h(
          "div",
          { class: "comment-given" },
          h("blockquote", { class: "quote verbatim", dir: "auto" }, given.comment),
          button("Edit the comment", edit, { look: "quiet bare small", icon: "edit" }),
        ),
    );
  }

  draw(draftName in drafts.of(me.id));
  return { thumbs: [thumbs.up, thumbs.down], comment };
}
