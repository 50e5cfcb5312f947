"""The Vercel AI SDK's UI message stream, for `useChat` of versions 6 and 7."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Annotated, Any, Literal

from fastapi import Query, Request, Response
from pydantic import BaseModel, Field, StrictBool

from rondel.common.errors import Conflict
from rondel.core.entries import UNFINISHED
from rondel.server import streams
from rondel.server.answers import Problem, page
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, Named, routes
from rondel.server.fronts import decisions, files, following, named_threads, notices
from rondel.server.fronts.ai_sdk_chunks import ChunkWriter
from rondel.server.fronts.conversation import Conversation, Reply
from rondel.server.fronts.following import Rested
from rondel.server.fronts.named_threads import Message

router = routes("front ends")

Version = Annotated[
    int, Query(ge=6, description="Of the package `ai`. From 7 on, withdrawn text is removed.")
]

_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {streams.MEDIA_TYPE: {}}}}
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
        *(Reply(run) for run in await talk.turns(thread, 1) if run.status in UNFINISHED),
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
    writer, run = ChunkWriter(talk, can_reset=version >= 7), reply.run
    about = {"run": run.id}
    yield streams.frame({"type": "start", "messageId": adds_to or reply.id, "messageMetadata": about})
    async with contextlib.aclosing(following.steps(talk, reply, goes_on=adds_to is not None)) as steps:
        async for step in steps:
            run = step.run if isinstance(step, Rested) else run
            for chunk in writer.write(step):
                yield streams.frame(chunk)
    if run.status not in UNFINISHED:
        async for output, url in files.outputs(talk, run):
            named = {"providerMetadata": {"rondel": output.to_json()}}
            yield streams.frame({"type": "file", "url": url, "mediaType": output.media_type} | named)
    for chunk in writer.finish(run, notices.NOT_DONE_AGAIN if reply.is_stored else ""):
        yield streams.frame(chunk)
    if run.status not in UNFINISHED:
        place = _owed(talk, run.thread)
        for id in await talk.bookmarks(place, _MOST_OWED):
            if id.startswith(run.id):
                await talk.unbookmark(place, id)
    yield b"data: [DONE]\n\n"
