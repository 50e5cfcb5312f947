"""The Vercel AI SDK's UI message stream, for `useChat` of versions 6 and 7."""

import contextlib
from collections.abc import AsyncGenerator, Iterator
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from pydantic import BaseModel, Field, StrictBool

from rondel.common.errors import Conflict
from rondel.core.approval import Approval
from rondel.core.run import Run
from rondel.server import streams
from rondel.server.answers import Problem, page
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, Named, routes
from rondel.server.fronts import decisions, files, following, named_threads, notices
from rondel.server.fronts.conversation import OPEN, Conversation, Reply
from rondel.server.fronts.following import Call, NewPass, Rested, Result, Step, Text, Waiting, Withdrawn
from rondel.server.fronts.named_threads import Message
from rondel.server.openai.append_only import WITHDRAWN

router = routes("front ends")

Chunk = dict[str, Any]
Version = Annotated[
    int, Query(ge=6, description="Of the package `ai`. From 7 on, withdrawn text is removed.")
]

_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {streams.MEDIA_TYPE: {}}}}
_FINISH_REASONS = {
    "stopped": "length",
    "refused": "content-filter",
    "cancelled": "other",
    "waiting": "tool-calls",
}
_MOST_OWED = 20
_MOST_PARTS = 2_000


class UIApproval(BaseModel):
    id: str
    approved: StrictBool | None = None
    reason: str | None = None


class UIPart(BaseModel):
    type: str
    text: str = ""
    url: str = ""
    filename: str | None = None
    call: str = Field("", alias="toolCallId")
    state: str = ""
    output: Any = None
    approval: UIApproval | None = None


class UIMessage(BaseModel):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[UIPart] = Field(max_length=_MOST_PARTS)


class UIChat(BaseModel):
    id: str = Field(description="The thread.")
    messages: list[dict[str, Any]] = Field(
        min_length=1, description="Only one is read. The thread has the rest."
    )
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = Field(None, alias="messageId")

    def newest(self) -> UIMessage:
        """The last, or an earlier one in which the person has just decided something."""
        named = (one for one in self.messages if self.message_id and one.get("id") == self.message_id)
        return named_threads.read(UIMessage, next(named, self.messages[-1]), "messages")


@router.post("/v1/ai-sdk/{agent}", response_class=Response, responses=_STREAM)
async def chat_with_ai_sdk(
    request: Request,
    api: Shared,
    caller: Actor,
    agent: str,
    body: UIChat,
    user: Named = None,
    version: Version = 6,
) -> Response:
    """A new message, Regenerate, or the person's approvals and answers."""
    talk, newest = Conversation.of(request, api, caller, agent, user), body.newest()
    streams.make_room(request, api, caller)
    if newest.role == "assistant":
        return _stream(talk, await _resolve(talk, body.id, newest), version, adds_to=newest.id)
    if newest.role != "user":
        raise Problem(422, "The last message must be the user's or the assistant's.")
    message = Message(
        newest.id,
        "\n".join(part.text for part in newest.parts if part.type == "text"),
        [files.from_url(part.url, part.filename) for part in newest.parts if part.type == "file"],
    )
    reply = await named_threads.reply_to(
        talk, body.id, message, regenerate=body.trigger == "regenerate-message"
    )
    await talk.bookmark(_owed(talk, body.id), reply.id)
    return _stream(talk, reply, version)


@router.get(
    "/v1/ai-sdk/{agent}/{thread:path}/stream",
    response_class=Response,
    responses=_STREAM | {204: {"description": "No reply is unfinished"}},
)
async def resume_ai_sdk(
    request: Request,
    api: Shared,
    caller: Actor,
    agent: str,
    thread: str,
    user: Named = None,
    version: Version = 6,
) -> Response:
    """From its start, the newest reply whose end the chat has not been sent."""
    talk = Conversation.of(request, api, caller, agent, user)
    owed = [await talk.reply(id) for id in await talk.bookmarks(_owed(talk, thread), _MOST_OWED)]
    unfinished = [
        *filter(None, owed),
        *(Reply(run) for run in await talk.turns(thread, 1) if run.status in OPEN),
    ]
    if not unfinished:
        return Response(status_code=204)
    streams.make_room(request, api, caller)
    return _stream(talk, min(unfinished, key=lambda reply: reply.run.status == "waiting"), version)


@router.get("/v1/ai-sdk/{agent}/{thread:path}/messages", response_model=dict[str, Any])
async def list_ai_sdk_messages(
    request: Request, api: Shared, caller: Actor, agent: str, thread: str, user: Named = None
) -> Response:
    """The text of the thread's last turns, oldest first, for a page that is opened again."""
    talk = Conversation.of(request, api, caller, agent, user)
    said = await named_threads.stored_messages(talk, thread)
    return page(
        [{"id": id, "role": role, "parts": [{"type": "text", "text": text}]} for id, role, text in said]
    )


def _owed(talk: Conversation, thread: str) -> str:
    """The place of the replies that were begun on this thread, and not yet sent to their end."""
    return talk.place("owed", thread)


async def _resolve(talk: Conversation, thread: str, message: UIMessage) -> Reply:
    """Takes only decisions on what is open, and answers to open questions. Other parts may be made up."""
    calls = [part for part in message.parts if part.call]
    found = await talk.reply(calls[-1].call if calls else message.id)
    if not found or found.run.thread != thread:
        raise Problem(404, "This chat has no such message of the assistant's. Send a message of the user's.")
    run = found.run
    responses = {
        part.approval.id: part.approval
        for part in calls
        if part.state == "approval-responded" and part.approval and part.approval.approved is not None
    }
    outputs = {part.call: part for part in calls if part.state in ("output-available", "output-error")}
    resolved, asked_by = [*responses], await following.questions_by_call(talk, run)
    # It is a conflict if someone else was first. The stream then tells what was decided.
    for approval in run.approvals:
        if response := responses.get(approval.id):
            with contextlib.suppress(Conflict):
                await decisions.decide(talk, approval, bool(response.approved), response.reason)
    for question in run.questions:
        if part := outputs.pop(asked_by.get(question.id, ""), None):
            resolved.append(question.id)
            with contextlib.suppress(Conflict):
                await decisions.answer(talk, question, part.output, declined=part.state == "output-error")
    return await decisions.going_on(talk, run, resolved)


def _stream(talk: Conversation, reply: Reply, version: int, adds_to: str | None = None) -> Response:
    return streams.Stream(
        talk.api,
        _frames(talk, reply, version, adds_to),
        headers={"x-vercel-ai-ui-message-stream": "v1", "x-rondel-run": reply.run.id},
        if_cut_short=streams.frame({"type": "error", "errorText": notices.cut_short(reply.run)}),
    )


async def _frames(
    talk: Conversation, reply: Reply, version: int, adds_to: str | None
) -> AsyncGenerator[bytes]:
    writer, run = _Writer(talk, can_reset=version >= 7), reply.run
    about = {"run": run.id}
    yield streams.frame({"type": "start", "messageId": adds_to or reply.id, "messageMetadata": about})
    async with contextlib.aclosing(following.steps(talk, reply, goes_on=adds_to is not None)) as steps:
        async for step in steps:
            run = step.run if isinstance(step, Rested) else run
            for chunk in writer.write(step):
                yield streams.frame(chunk)
    if run.status not in OPEN:
        async for output, url in files.outputs(talk, run):
            named = {"providerMetadata": {"rondel": output.to_json()}}
            yield streams.frame({"type": "file", "url": url, "mediaType": output.media_type} | named)
    for chunk in writer.finish(run, notices.NOT_DONE_AGAIN if reply.is_stored else ""):
        yield streams.frame(chunk)
    if run.status not in OPEN:
        place = _owed(talk, run.thread)
        for id in await talk.bookmarks(place, _MOST_OWED):
            if id.startswith(run.id):
                await talk.unbookmark(place, id)
    yield b"data: [DONE]\n\n"


class _Writer:
    """Steps as chunks. No field is null, which would fail the chat."""

    def __init__(self, talk: Conversation, *, can_reset: bool) -> None:
        self._talk, self._can_reset = talk, can_reset
        self._texts = 0
        self._in_text = self._in_step = self._step_has_calls = False

    def write(self, step: Step) -> Iterator[Chunk]:
        match step:
            case NewPass():
                yield from self._step_without_calls()
            case Text(text):
                yield from self._say(text)
            case Withdrawn() if self._can_reset:
                self._in_text = False
                yield {"type": "reset-step"}
            case Withdrawn():
                yield from self._say(WITHDRAWN)
                yield from self._end_text(providerMetadata={"rondel": {"withdrawn": True}})
            case Call():
                yield from self._call(step)
            case Result():
                yield _result(step)
            case Rested(run, waits, is_news):
                yield from self._end_text()
                yield from self._ask(run, waits, is_news) if run.status == "waiting" else _sources(run)

    def finish(self, run: Run[Any], note: str) -> Iterator[Chunk]:
        if run.status == "failed":
            yield {"type": "error", "errorText": notices.text_of(self._talk, run)}
            return
        if run.status not in ("done", "waiting"):
            note = notices.text_of(self._talk, run)
        if run.status != "waiting":
            # A client may send the chat again by itself, as long as its last step has finished calls.
            yield from self._step_without_calls()
        yield from self._aside(note)
        yield from [{"type": "finish-step"}] if self._in_step else []
        reason = "length" if "cut_off" in run.flags else _FINISH_REASONS.get(run.status, "stop")
        about = {"status": run.status, "flags": run.flags}
        yield {"type": "finish", "finishReason": reason, "messageMetadata": about}

    def _ask(self, run: Run[Any], waits: list[Waiting], is_news: bool) -> Iterator[Chunk]:
        own = [one for one in waits if decisions.is_theirs(self._talk, one.asked)]
        for one in waits:
            yield from self._call(one.call) if one.call and not one.is_shown and one not in own else ()
        # A client sends its decisions whenever its last step has some, and no call that is still open. So
        # that step may hold neither decisions that were taken, nor a call that waits for someone else.
        if not own or not all(one.is_shown for one in own):
            yield from self._step_without_calls()
        yield from self._aside(
            notices.waiting(self._talk, run, [one.wait.id for one in own]) if is_news else ""
        )
        for one in waits:
            if one.call and one in own:
                yield from () if one.is_shown else self._call(one.call)
                if isinstance(one.asked, Approval):
                    yield {
                        "type": "tool-approval-request",
                        "approvalId": one.wait.id,
                        "toolCallId": one.call.id,
                    }
                elif one.asked and is_news:  # A page that knows only text can then show it, and answer it.
                    yield from self._aside(notices.question(one.asked))
            data = one.wait.to_json() | (one.asked.to_json() if one.asked else {})
            data |= {"toolCallId": one.call and one.call.id, "yours": one in own}
            yield {"type": "data-wait", "id": one.wait.id, "data": data}

    def _call(self, call: Call) -> Iterator[Chunk]:
        yield from self._end_text()
        yield from () if self._in_step else self._step_without_calls()
        self._step_has_calls = True
        yield {
            "type": "tool-input-available",
            "toolCallId": call.id,
            "toolName": call.tool,
            "input": call.arguments,
        }

    def _step_without_calls(self) -> Iterator[Chunk]:
        if self._step_has_calls or not self._in_step:
            yield from [{"type": "finish-step"}] if self._in_step else []
            self._in_step, self._step_has_calls = True, False
            yield {"type": "start-step"}

    def _aside(self, text: str) -> Iterator[Chunk]:
        if text:
            yield from self._say(text)
            yield from self._end_text()

    def _say(self, text: str) -> Iterator[Chunk]:
        if not self._in_text:
            self._texts, self._in_text = self._texts + 1, True
            yield {"type": "text-start", "id": f"text-{self._texts}"}
        yield {"type": "text-delta", "id": f"text-{self._texts}", "delta": text}

    def _end_text(self, **more: Any) -> Iterator[Chunk]:
        if self._in_text:
            self._in_text = False
            yield {"type": "text-end", "id": f"text-{self._texts}", **more}


def _result(result: Result) -> Chunk:
    call = {"toolCallId": result.id}
    if result.outcome == "denied":
        return {"type": "tool-output-denied"} | call
    if result.outcome in ("ok", "approved"):
        output = {"outcome": result.outcome} if result.text is None else result.text
        return {"type": "tool-output-available", "output": output} | call
    return {
        "type": "tool-output-error",
        "errorText": result.text or f"The outcome was: {result.outcome}.",
    } | call


def _sources(run: Run[Any]) -> Iterator[Chunk]:
    for citation in run.citations:
        title = citation.source or citation.kind
        source = {"sourceId": citation.marker, "title": title, "providerMetadata": {"rondel": vars(citation)}}
        if title.startswith(("https://", "http://")):
            yield {"type": "source-url", "url": title.split()[0]} | source
        else:
            yield {"type": "source-document", "mediaType": "text/plain"} | source
