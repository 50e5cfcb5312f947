"""What a chat is shown of a run: its answer, and a card for each thing that it waits for."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from rondel.channels.protocol import Button
from rondel.channels.text import PostWriter
from rondel.core.chats import Chat
from rondel.core.entries import Json
from rondel.core.run import Run
from rondel.core.waits.approval import Approval
from rondel.core.waits.pauses import Question
from rondel.ring.legs.untrusted import in_words
from rondel.store.journals.waiting.pauses import StoredPause
from rondel.trace.views import FAILED, Viewer, approval_of, question_of

YES, NO = "yes", "no"
PAUSED = "I have been paused, and will answer here when I am resumed. You need not send your message again."
_MOST_CHOICES = 24  # Slack shows 25 buttons together.
_LABEL_CHARS = 40
_CODE_CHARS = 6
# A server's form is not answered by whatever the person writes next, so an answer names its form.
FORM_ANSWER = re.compile(rf"(?is)`*\s*answer ([0-9a-f]{{{_CODE_CHARS}}}):(.*)")
_NO_ANSWER = {
    "failed": FAILED,
    "stopped": "I had to stop before I had an answer.",
    "refused": "I cannot help with that.",
    "cancelled": "This was cancelled.",
}
_OUTCOMES = {"expired": "This has expired.", "closed": "This is no longer needed."}


class ChatCard(NamedTuple):
    to: str | None  # The person whose private chat gets it. With none, it goes to the run's own chat.
    words: PostWriter
    buttons: Sequence[Button] = ()


def answer(run: Run) -> PostWriter:
    """`run` is as the role `user` sees it."""
    words, output = PostWriter(), run.to_json()["output"]
    if "silent" in run.flags:
        return words
    if run.status != "done":
        # Only a refusal's text is written for the person.
        words.paragraph((run.status == "refused" and run.error) or _NO_ANSWER[run.status])
    elif output is None:  # A workflow need not return anything.
        words.paragraph("Done.")
    elif not isinstance(output, str):
        words.paragraph(_as_json(output), "block", "json")
    else:
        words.markdown(output)
    if sources := [f"[{one.marker}] {one.source}" for one in run.citations if one.kind == "knowledge"]:
        words.paragraph("\n".join(sources))
    return words


def for_approval(asked: Approval, chat: Chat, approvers: Sequence[str], viewer: Viewer) -> list[ChatCard]:
    is_open = asked.status == "open"
    buttons = [Button("Approve", f"{asked.id}:{YES}"), Button("Deny", f"{asked.id}:{NO}")] * is_open

    def words(viewer: Viewer, asks: str) -> PostWriter:
        shown, written = approval_of(asked, viewer), PostWriter()
        written.paragraph(asks, "bold")
        written.add(" ")
        written.add(shown.tool, "code")
        written.paragraph(_as_json(shown.edited or shown.arguments), "block", "json")
        if shown.preview:
            written.paragraph(shown.preview, "block")
        written.paragraph(shown.why)
        for one in shown.from_sources:
            written.paragraph(f"Its {one['argument']} came from {in_words([one['source']])}.")
        if shown.done_before:
            written.paragraph("Already done, by turns that gave no answer:")
            written.paragraph(_as_json(shown.done_before), "block", "json")
        if not is_open:
            written.paragraph(outcome(asked.status), "bold")
        return written

    if asked.approver == "user":
        return [
            ChatCard(
                None,
                words(viewer, f"{chat.sender} is asked to approve" if chat.is_group else "Approve"),
                buttons,
            )
        ]
    for_staff = viewer._replace(role="approver")
    if chat.sender in approvers and not chat.is_group:
        here = ChatCard(None, words(for_staff, "Approve"), buttons)
        approvers = [one for one in approvers if one != chat.sender]
    else:
        here = ChatCard(
            None, words(viewer, "Staff are asked to approve"), buttons * (chat.is_group and bool(approvers))
        )
    return [
        here,
        *(ChatCard(one, words(for_staff, f"For {chat.user}, approve"), buttons) for one in approvers),
    ]


def for_pause(found: StoredPause, chat: Chat, viewer: Viewer) -> list[ChatCard]:
    words, is_open = PostWriter(), found.status == "open"
    if found.asked.kind == "result":
        words.paragraph("This will take a while. I will answer here." * is_open)
        return [ChatCard(None, words)]
    asked = question_of(found.who.id, found.asked, viewer)
    words.paragraph(asked.text)
    if not is_open:
        is_signed_in = (found.asked.kind, found.status) == ("sign_in", "answered")
        words.paragraph("Signed in." if is_signed_in else outcome(found.status), "bold")
    buttons = _choices(asked, words) if is_open else []
    if is_open and found.asked.kind == "question" and not found.asked.takes_any_text and len(buttons) == 1:
        fields = list((asked.schema or {}).get("properties") or ())
        words.paragraph("To answer, send this, filled in:")
        lines = [f"{name}:" for name in fields] if len(fields) > 1 else []
        words.paragraph("\n".join([f"answer {asked.id[-_CODE_CHARS:]}:", *lines]), "block")
    private = PostWriter()
    if asked.url and is_open:
        # Whoever opens the link acts as the person.
        (private if chat.is_group else words).paragraph(asked.url)
        if chat.is_group:
            words.paragraph("The link is in your private chat with me.")
    return [
        ChatCard(None, words, buttons),
        *([ChatCard(chat.sender, private)] if asked.url and chat.is_group else []),
    ]


def _choices(asked: Question, words: PostWriter) -> list[Button]:
    """Adds to `words` what does not fit on a button."""
    labels = [" ".join(one.split()) for one in asked.choices]
    if len(labels) > _MOST_CHOICES or not all(0 < len(one) <= _LABEL_CHARS for one in labels):
        words.paragraph("\n".join(f"{at + 1}. {one}" for at, one in enumerate(labels)))
        labels = [f"{at + 1}. {one}"[:_LABEL_CHARS] for at, one in enumerate(labels[:_MOST_CHOICES])]
    buttons = [Button(label, f"{asked.id}:{at}") for at, label in enumerate(labels)]
    if asked.schema is not None and not (buttons or asked.schema.get("properties")):
        buttons.append(Button("Accept", f"{asked.id}:{YES}"))
    return [*buttons, Button("Decline", f"{asked.id}:{NO}")]


def filled_in(text: str, schema: Json | None) -> str | dict[str, str]:
    """The fields of a form, if each line starts with one's name."""
    text, fields = text.strip().strip("`").strip(), (schema or {}).get("properties") or {}
    lines = [line.partition(":") for line in text.splitlines() if line.strip()]
    if lines and all(colon and name.strip() in fields for name, colon, _ in lines):
        return {name.strip(): value.strip() for name, _, value in lines if value.strip()}
    return text


def outcome(status: str) -> str:
    return _OUTCOMES.get(status) or f"{status.capitalize()}."


def _as_json(value: Any) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)
