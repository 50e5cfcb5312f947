"""What a person is told in words, where a protocol has no form for it."""

from collections.abc import Collection
from typing import Any

from rondel.common import jsontext
from rondel.core.run import Run
from rondel.core.waits.approval import Approval
from rondel.core.waits.pauses import Question
from rondel.server.fronts.conversation import Conversation

NOT_DONE_AGAIN = (
    "[This is the answer that this message already had. Nothing was done again. "
    "To have it done once more, say so in a new message.]"
)
PAUSED = "[The agent is paused. The answer follows here when it is resumed.]"


def text_of(talk: Conversation, run: Run[Any]) -> str:
    """The answer, or why there is none."""
    if run.status == "done":
        return jsontext.as_text(run.to_json()["output"])
    if run.status == "waiting":
        return waiting(talk, run)
    return f"The run {run.id} has no answer. {run.explain()}"


def waiting(talk: Conversation, run: Run[Any], apart_from: Collection[str] = ()) -> str:
    """What the run waits for, and where that is settled. Empty if all of it is in `apart_from`."""
    said = [
        question(one) + f"\n\nAnswer this form with POST /v1/questions/{one.id}." * (one.schema is not None)
        for one in run.questions
        if one.id not in apart_from
    ]
    for wait in (one for one in run.waiting_for if one.id not in apart_from):
        if wait.kind == "sign_in":
            said.append(" ".join(filter(None, [wait.text, wait.url])))
        elif wait.kind not in ("approval", "question"):
            said.append(wait.text or f"This is waiting for the result of {wait.tool}.")
    said += [_approval(talk, one) for one in run.approvals if one.id not in apart_from]
    if apart_from and not said:
        return ""
    return "\n\n".join([*(said or [run.explain()]), f"The run {run.id} goes on after that."])


def question(asked: Question) -> str:
    return " ".join(filter(None, [asked.text, asked.url])) + "".join(f"\n- {one}" for one in asked.choices)


def still_waiting(talk: Conversation, earlier: Run[Any]) -> str:
    """A note to put beside a later answer, whose model may speak as if a message could approve."""
    approvals = " ".join(_approval(talk, one, "An earlier message is still") for one in earlier.approvals)
    return f"[{approvals} The run {earlier.id} goes on after that.]"


def cut_short(run: Run[Any]) -> str:
    return f"The connection was ended early. The run {run.id} goes on."


def _approval(talk: Conversation, approval: Approval, subject: str = "This is") -> str:
    who = "Staff decide" if approval.approver == "staff" else "You decide"
    where = f"{who} it at {talk.base_url}/#/approvals or with POST /v1/approvals/{approval.id}."
    if talk.request.scope.get("rondel.stdio"):  # There may be no server.
        where = f"The person decides it. `rondel approvals list` shows it as {approval.id}."
    what = f"{subject} waiting for a person's approval of {approval.tool}, which no message here can give."
    return f"{what} {where}"
