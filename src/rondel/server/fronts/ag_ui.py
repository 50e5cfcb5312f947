"""AG-UI. One of its runs is one request, so a run of ours that waits spans several."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any, Literal

from fastapi import Request, Response
from pydantic import BaseModel, ConfigDict, Field, StrictBool
from pydantic.alias_generators import to_camel

from rondel.common.errors import ConfigError, Conflict
from rondel.core.calls.terms import Terms
from rondel.core.entries import UNFINISHED
from rondel.core.run import Run
from rondel.core.waits.approval import Approval
from rondel.core.waits.pauses import Question
from rondel.server import streams
from rondel.server.answers import Problem
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, Named, routes
from rondel.server.auth.deciders import decider
from rondel.server.fronts import decisions, files, following, named_threads, notices
from rondel.server.fronts.ag_ui_events import EventWriter, Json, custom
from rondel.server.fronts.conversation import Conversation, Reply
from rondel.server.fronts.following import Rested
from rondel.server.fronts.named_threads import Message
from rondel.server.shapes import Attachment

router = routes("front ends")

_MOST_ITEMS = 200
_RECENT_TURNS = 30


class _Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class AgUiSource(_Camel):
    type: str
    value: str
    mime_type: str | None = None


class AgUiPart(_Camel):
    type: str
    text: str = ""
    source: AgUiSource | None = None
    metadata: Any = None


class AgUiUserMessage(_Camel):
    id: str
    content: str | list[AgUiPart]


class AgUiContext(_Camel):
    description: str
    value: str


class AgUiResume(_Camel):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class AgUiDecision(_Camel):
    approved: StrictBool
    edited_args: Json | None = None
    reason: str | None = None


class AgUiInput(_Camel):
    """The agent has its own tools and no shared state, so `tools` and `state` are not read."""

    thread_id: str
    run_id: str
    messages: list[Json] = Field(description="Only the user's last is read. The thread has the rest.")
    context: list[AgUiContext] | None = Field(None, max_length=_MOST_ITEMS)
    resume: list[AgUiResume] | None = Field(None, max_length=_MOST_ITEMS)


class _OutOfTurn(Exception):
    """The request does not fit the thread's state. AG-UI wants that told as an event, and not as a status."""


@router.post(
    "/v1/ag-ui/{agent}", response_class=Response, responses={200: {"content": {streams.MEDIA_TYPE: {}}}}
)
async def run_with_ag_ui(
    request: Request, api: Shared, caller: Actor, agent: str, body: AgUiInput, user: Named = None
) -> Response:
    """A new message, a `resume`, or a reconnection: the same message again, or none."""
    talk = Conversation.of(request, api, caller, agent, user)
    streams.make_room(request, api, caller)
    try:
        reply, messages = (
            (await _resume(talk, body), body.messages) if body.resume else await _take(talk, body)
        )
    except _OutOfTurn as error:
        return streams.Stream(api, _refusal(body, str(error)))
    if reply is None:
        return streams.Stream(api, _frames(talk, body, None, messages))
    cut_short = streams.frame(_error(notices.cut_short(reply.run), "cut_short"))
    frames = _frames(talk, body, reply, messages)
    return streams.Stream(api, frames, headers={"x-rondel-run": reply.run.id}, if_cut_short=cut_short)


async def _take(talk: Conversation, body: AgUiInput) -> tuple[Reply | None, list[Json]]:
    """The reply to follow, and the messages that come before it."""
    thread = body.thread_id
    last = max((at for at, one in enumerate(body.messages) if one.get("role") == "user"), default=None)
    if last is None:
        said = await named_threads.stored_messages(talk, thread)
        unfinished = [
            Reply(run) for run in await talk.turns(thread, _RECENT_TURNS) if run.status in UNFINISHED
        ]
        return unfinished[-1] if unfinished else None, [
            {"id": id, "role": role, "content": text} for id, role, text in said
        ]
    message = _message(named_threads.read(AgUiUserMessage, body.messages[last], "messages"))
    if not await named_threads.reply_so_far(talk, thread, message):
        waiting = await talk.pending(thread)
        if ids := [a.id for one in waiting for a in one.run.approvals if decisions.is_theirs(talk, a)]:
            raise _OutOfTurn(f"This thread has an open interrupt. Send a resume for {', '.join(ids)} first.")
    context = "\n\n".join(f"{one.description}:\n{one.value}" for one in body.context or ())
    reply = await named_threads.reply_to(talk, thread, message, terms=Terms(instructions=context))
    return reply, body.messages[: last + 1]


def _message(given: AgUiUserMessage) -> Message:
    if isinstance(given.content, str):
        return Message(given.id, given.content)
    text = "\n".join(part.text for part in given.content if part.type == "text")
    return Message(given.id, text, [_attachment(part) for part in given.content if part.type != "text"])


def _attachment(part: AgUiPart) -> Attachment:
    if part.type not in ("image", "document") or not part.source:
        raise Problem(422, "A message's parts can be `text`, and `image` or `document` with a `source`.")
    name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
    name = name if isinstance(name, str) else None
    if part.source.type == "data":
        return files.attachment(part.source.value, part.source.mime_type, name)
    return files.from_url(part.source.value, name)


async def _resume(talk: Conversation, body: AgUiInput) -> Reply:
    """Applies the answers to a run's interrupts.

    All are checked before any is taken, and they may be sent again.
    """
    given = {one.interrupt_id: one for one in body.resume or ()}
    run = await _interrupted(talk, body.thread_id, [*given])
    asked: list[Approval | Question] = [*run.approvals, *run.questions]
    if missing := [one.id for one in asked if one.id not in given and decisions.is_theirs(talk, one)]:
        raise _OutOfTurn(f"A resume answers every open interrupt. It lacks {', '.join(missing)}.")
    to_decide = []
    for approval in await talk.api.runtime.approvals(run_id=run.id, status=None, **talk.caller.view):
        if approval.id not in given:
            continue
        decider(talk.caller, approval, talk.user)
        decision = _decision(given[approval.id])
        if approval.status == "open":
            to_decide.append((approval, decision))
        elif given[approval.id].status != "cancelled" and approval.status != _status(decision):
            raise _OutOfTurn(f"The interrupt {approval.id} is already {approval.status}.")
    try:
        for question in (one for one in run.questions if one.id in given):
            entry = given[question.id]
            await decisions.answer(talk, question, entry.payload, declined=entry.status == "cancelled")
        for approval, decision in to_decide:
            await decisions.decide(talk, approval, decision.approved, decision.reason, decision.edited_args)
    except (ConfigError, Conflict) as error:
        raise _OutOfTurn(str(error)) from None
    return await decisions.going_on(talk, run, given)


async def _interrupted(talk: Conversation, thread: str, ids: list[str]) -> Run[Any]:
    """The thread's run that has waited for all of these."""
    waiting = [one.run for one in await talk.pending(thread)]
    for run in [*waiting, *reversed(await talk.turns(thread, _RECENT_TURNS))]:
        known = {id for event in await following.waits_of(talk, run) for id in event.data["approvals"]}
        if known.issuperset(ids):
            return run
    raise _OutOfTurn("This thread has no run with these interrupts.")


def _decision(entry: AgUiResume) -> AgUiDecision:
    try:
        return named_threads.read(
            AgUiDecision, {"approved": False} if entry.status == "cancelled" else entry.payload, "payload"
        )
    except Problem as problem:
        raise _OutOfTurn(f"The resume for {entry.interrupt_id} does not fit. {problem.detail}") from None


def _status(decision: AgUiDecision) -> str:
    return "approved" if decision.approved else "denied"


def _error(message: str, code: str) -> Json:
    return {"type": "RUN_ERROR", "message": message, "code": code}


def _of_the_run(type: str, body: AgUiInput, **more: Any) -> bytes:
    return streams.frame({"type": type, "threadId": body.thread_id, "runId": body.run_id, **more})


async def _refusal(body: AgUiInput, why: str) -> AsyncGenerator[bytes]:
    yield _of_the_run("RUN_STARTED", body)
    yield streams.frame(_error(why, "out_of_turn"))


async def _frames(
    talk: Conversation, body: AgUiInput, reply: Reply | None, messages: list[Json]
) -> AsyncGenerator[bytes]:
    yield _of_the_run("RUN_STARTED", body)
    if messages != body.messages:
        yield streams.frame({"type": "MESSAGES_SNAPSHOT", "messages": messages})
    if reply is None:
        yield _of_the_run("RUN_FINISHED", body, outcome={"type": "success"})
        return
    writer, run = EventWriter(talk, reply, messages), reply.run
    async with contextlib.aclosing(following.steps(talk, reply, goes_on=bool(body.resume))) as steps:
        async for step in steps:
            run = step.run if isinstance(step, Rested) else run
            for event in writer.write(step):
                yield streams.frame(event)
    if run.status not in UNFINISHED:
        async for output, url in files.outputs(talk, run):
            yield streams.frame(custom("file", output.to_json() | {"url": url}))
    if run.status == "failed":
        yield streams.frame(_error(notices.text_of(talk, run), "failed"))
        return
    outcome: Json = {"type": "cancelled" if run.status == "cancelled" else "success"}
    if writer.interrupts:
        outcome = {"type": "interrupt", "interrupts": writer.interrupts}
    result = {"result": output} if (output := run.to_json()["output"]) is not None else {}
    about = {"rondel": {"run": run.id, "status": run.status, "flags": run.flags}}
    yield _of_the_run("RUN_FINISHED", body, outcome=outcome, metadata=about, **result)
