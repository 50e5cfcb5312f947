"""Approvals and answers that come through a chat. The same callers may give them as through the API."""

from collections.abc import Collection, Mapping
from typing import Any

from rondel.core.run import Run
from rondel.core.waits.approval import Approval
from rondel.core.waits.pauses import Question
from rondel.server.answers import Problem
from rondel.server.auth.deciders import decider
from rondel.server.fronts import following
from rondel.server.fronts.conversation import Conversation, Reply


def is_theirs(talk: Conversation, asked: Approval | Question | None) -> bool:
    """Whether this caller can resolve it. A conversation's questions are always its own person's."""
    if isinstance(asked, Approval):
        try:
            decider(talk.caller, asked, talk.user)
        except Problem:
            return False
    return asked is not None


async def decide(
    talk: Conversation,
    approval: Approval,
    approved: bool,
    reason: str | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> None:
    runtime, by = talk.api.runtime, decider(talk.caller, approval, talk.user)
    if approved:
        await runtime.approve(approval.id, arguments=arguments, by=by, **talk.caller.reach)
    else:
        await runtime.deny(approval.id, reason=reason, by=by, **talk.caller.reach)


async def answer(talk: Conversation, question: Question, given: Any, *, declined: bool = False) -> None:
    caller, runtime = talk.caller, talk.api.runtime
    by = caller.signature_for(talk.user)
    if declined:
        await runtime.decline(question.id, by=by, **caller.reach)
    else:
        await runtime.answer(question.id, given, by=by, **caller.reach)


async def going_on(talk: Conversation, run: Run[Any], resolved: Collection[str]) -> Reply:
    """The rest of the run, from where it first waited for any of these."""
    waits = await following.waits_of(talk, run)
    ids = [event.id for event in waits if any(id in resolved for id in event.data["approvals"])]
    talk.request.scope["rondel.run"] = run.id
    return Reply(run, ids[0] if ids else max((event.id for event in waits), default=0))
