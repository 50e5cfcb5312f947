"""For protocols that name the thread and each message. Of the messages, only the last one is read."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from rondel.common.ids import digest
from rondel.core.calls.terms import NO_TERMS, Terms
from rondel.core.entries import UNFINISHED
from rondel.server import intake
from rondel.server.answers import Problem
from rondel.server.fronts import notices
from rondel.server.fronts.conversation import Conversation, Reply
from rondel.server.shapes import Attachment
from rondel.service.chat import chats

M = TypeVar("M", bound=BaseModel)

MOST_TURNS = 100


class Message(NamedTuple):
    id: str
    text: str
    files: Sequence[Attachment] = ()


def read(shape: type[M], value: Any, where: str) -> M:
    """Validates one part of a body.

    Only the part that is used is checked, so no other can fail the request.
    """
    try:
        return shape.model_validate(value)
    except ValidationError as error:
        [first, *_] = error.errors()
        raise Problem(422, f"{'.'.join(map(str, [where, *first['loc']]))}: {first['msg']}.") from None


async def stored_messages(talk: Conversation, thread: str) -> list[tuple[str, str, str]]:
    """The id, role and text of each, oldest first. A run that has not ended has no answer among them."""
    said = []
    for run in await talk.turns(thread, MOST_TURNS):
        if run.trigger in (None, "inbox"):
            said.append((f"{run.id}:input", "user", run.input or ""))
        if run.status not in UNFINISHED and (text := notices.text_of(talk, run)):
            said.append((run.id, "assistant", text))
    return said


async def reply_to(
    talk: Conversation, thread: str, message: Message, *, regenerate: bool = False, terms: Terms = NO_TERMS
) -> Reply:
    """Finds or starts the run for a message.

    One that comes twice has one run, and one that was edited takes the place of the turns from it on.
    """
    place, content = talk.place("message", thread, message.id), await _content(message)
    earlier, is_same = await reply_so_far(talk, thread, message) or (None, False)
    reply = None
    if earlier and is_same:
        # A failed run has no answer to repeat, so its message is sent again only to have another try.
        reply = await talk.again(earlier) if regenerate or earlier.run.status == "failed" else earlier
    if reply is None:
        reply = await talk.send(
            message.text,
            thread=thread,
            key=digest(place, content, earlier and earlier.id),
            files=await intake.decoded(message.files),
            terms=terms._replace(replaces=await _taken_back(talk, earlier) if earlier else ()),
        )
    if not (earlier and earlier.id == reply.id):
        await talk.bookmark(place, f"{reply.id} {content}")
    talk.request.scope["rondel.run"] = reply.run.id
    return reply


async def reply_so_far(talk: Conversation, thread: str, message: Message) -> tuple[Reply, bool] | None:
    """The latest reply to a message of this id, and whether that message had the same text."""
    keys = await talk.bookmarks(talk.place("message", thread, message.id), 1)
    # A message that was told from the stored thread has the id of its run.
    reply = await talk.reply(keys[0] if keys else message.id)
    if not reply or reply.run.thread != thread:
        return None
    return reply, keys[0].endswith(await _content(message)) if keys else reply.run.input == message.text


async def _content(message: Message) -> str:
    return await asyncio.to_thread(digest, message.text, [file.data for file in message.files])


async def _taken_back(talk: Conversation, first: Reply) -> list[str]:
    """The turns that an edit replaces.

    One that changed something stays, so that the model does not repeat it.
    """
    turns = await talk.turns(first.run.thread, MOST_TURNS)
    ids = [run.id for run in turns]
    since = turns[ids.index(first.run.id) + bool(first.after) :] if first.run.id in ids else []
    return [
        run.id
        for run in since
        if run.status not in UNFINISHED and not (await chats.conduct(talk.api.runtime, run.id)).acted
    ]
