"""From a conversation that names no thread to its run.

Each request leaves a bookmark at a digest of its messages. So the same request finds the run that it already
has, and the next one finds the run that gave the answer before it. Wherever that is in doubt, the turn gets a
new thread with the client's own messages as its history, which can show it nothing of another chat's.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from rondel.common import limits
from rondel.common.ids import digest, new_id
from rondel.core.entries import UNFINISHED
from rondel.core.files import File
from rondel.server import intake
from rondel.server.answers import Problem
from rondel.server.fronts import notices
from rondel.server.fronts.conversation import REPLY_ID, Conversation, Reply
from rondel.server.openai.request import RequestedTurn, Spoken
from rondel.service.chat import chats

_MOST_ALIKE = 16
_MOST_MENTIONED = 20
_MOST_REFERENCES = 500
_CHARS_ON_THE_LOOP = 100_000
# A chat's first message may be Regenerate or a new chat. For this long it is taken for Regenerate.
_SECONDS_AFTER_A_CHANGE = 600
_SECONDS_AFTER_AN_APPROVAL = 86_400


class FoundRun(NamedTuple):
    reply: Reply
    is_joined: bool  # An earlier request started it.
    mentioned: Sequence[str] = ()  # The runs that earlier answers name, as those that wait do.


class _Said(NamedTuple):
    role: str
    text: str
    files: Sequence[File] = ()


async def take(talk: Conversation, turn: RequestedTurn, key: str | None, *, is_own_key: bool) -> FoundRun:
    """With `is_own_key`, the caller chose the key, and so has said whether this call is a new one."""
    return await _RunFinder(talk, turn, key).take(is_own_key)


class _RunFinder:
    def __init__(self, talk: Conversation, turn: RequestedTurn, key: str | None) -> None:
        self._talk, self._turn, self._key = talk, turn, key
        self._call = digest(key or new_id("call"))
        self._is_opening = len(turn.messages) == 1 and turn.previous is None and turn.thread is None
        # A request with no tools, as for a title, is no turn of the chat that it quotes.
        self._stands_alone = turn.terms.no_tools and turn.previous is None and turn.thread is None

    async def take(self, is_own_key: bool) -> FoundRun:
        talk, turn = self._talk, self._turn
        chars = sum(len(one.text) + sum(len(file.data) for file in one.files) for one in turn.messages)
        places = self._places() if chars <= _CHARS_ON_THE_LOOP else await asyncio.to_thread(self._places)
        named = (one.reply or one.text for one in turn.messages if one.role == "assistant")
        ids = [found[1] for text in named for found in REPLY_ID.finditer(text)]
        if turn.previous:  # The client sends no earlier answers, so what they name was kept for it.
            ids += [*await talk.waiting_before(turn.previous, _MOST_MENTIONED), turn.previous]
        mentioned = [*dict.fromkeys(ids)][-_MOST_MENTIONED:]

        keys = await talk.bookmarks(places[-1], _MOST_ALIKE)
        if (own := next((one for one in keys if one.endswith(self._call)), None)) and (
            reply := await talk.reply(own)
        ):
            return FoundRun(reply, True, mentioned)
        earlier = await talk.reply(keys[0]) if keys and not self._stands_alone else None
        if earlier and not await self._is_regenerate(earlier, is_own_key):
            earlier = None
        reply = await talk.again(earlier) if earlier else None
        if reply and earlier and reply.id == earlier.id:
            return FoundRun(reply, True, mentioned)
        reply = reply or await self._send(places, earlier, mentioned)
        is_first = await talk.bookmark(places[-1], f"{reply.id} {self._call}", new_id("request"))
        return FoundRun(reply, not is_first, mentioned)

    def _places(self) -> list[str]:
        """A bookmark's place for each message: a digest of that message and all before it."""
        talk, turn = self._talk, self._turn
        # With no user, only the key and the instructions can tell two people apart.
        whose = None if talk.user else (talk.caller.id, turn.terms.instructions)
        place, places = talk.place(whose, turn.previous, turn.thread, self._stands_alone), []
        for one in turn.messages:
            place = digest(place, one.role, one.reply or one.text.strip(), [file.data for file in one.files])
            places.append(place)
        return places

    async def _is_regenerate(self, earlier: Reply, is_own_key: bool) -> bool:
        """Whether the same messages ask for this very turn again, and not for another like it."""
        conduct, status = await chats.conduct(self._talk.api.runtime, earlier.run.id), earlier.run.status
        if conduct.schema != self._turn.terms.schema:
            return False
        # With no user this may be someone else, who must not get an answer to what the first one added.
        if conduct.was_told_more and not (self._talk.user or earlier.after or self._turn.thread):
            return False
        if status == "waiting" and conduct.asked:
            return True
        if is_own_key:
            return False
        if not (self._is_opening or self._turn.thread):
            return True
        age = 0 if status in UNFINISHED else time.time() - conduct.last_at
        if conduct.asked and (conduct.acted or status in UNFINISHED):
            return age < _SECONDS_AFTER_AN_APPROVAL
        # A program with no user, or with a thread of its own, means each of its calls.
        return bool(self._is_opening and self._talk.user) and conduct.acted and age < _SECONDS_AFTER_A_CHANGE

    async def _send(self, places: list[str], regenerated: Reply | None, mentioned: Sequence[str]) -> Reply:
        turn = self._turn
        if turn.thread is not None:
            return await self._submit(turn.thread, await self._said(turn.messages), mentioned)
        if turn.previous is None:
            before, new = (
                None if self._stands_alone else await self._answered_before(places),
                turn.messages[-1:],
            )
        elif before := await self._talk.reply(turn.previous):
            new = turn.messages
        else:
            raise _no_such_reply("previous_response_id", turn.previous)
        last = regenerated or before
        # A regenerated turn that began its thread holds the history too, so that thread is of no more use.
        if (
            before
            and last
            and before.run.thread == last.run.thread
            and await self._shows_all(before, mentioned)
        ):
            async with self._claiming(last) as is_next:
                if is_next:
                    replaces = [regenerated.run.id] if regenerated else []
                    return await self._submit(last.run.thread, await self._said(new), mentioned, replaces)
        stored = await self._stored(before) if before and turn.previous else []
        return await self._submit(None, [*stored, *await self._said(turn.messages)], mentioned)

    async def _shows_all(self, before: Reply, mentioned: Sequence[str]) -> bool:
        """Whether the thread would tell a model all that the client's own messages can."""
        runtime, run = self._talk.api.runtime, before.run
        if any(question.schema is None for question in run.questions):
            return True  # The message is the answer.
        if run.status != "done" and (await chats.conduct(runtime, run.id)).holds_history:
            return False
        # A branch has only the notice of a run that waited on another thread, and not its outcome.
        for id in mentioned:
            other = await self._talk.reply(id)
            if other and other.run.thread != run.thread and other.run.status not in UNFINISHED:
                ended_at = (await chats.conduct(runtime, other.run.id)).last_at
                if ended_at > run.created_at.timestamp():
                    return False
        return True

    async def _answered_before(self, places: list[str]) -> Reply | None:
        """The reply that the last message follows, if only one thread can have given it."""
        *earlier, _ = self._turn.messages
        if not earlier:
            return None
        answer = earlier.pop() if earlier[-1].role == "assistant" else Spoken("assistant", "")
        if not earlier:
            return None
        keys = await self._talk.bookmarks(places[len(earlier) - 1], _MOST_ALIKE)
        mentioned = {found[1] for found in REPLY_ID.finditer(answer.text)}
        named = [
            key for key in keys if (id := key.split()[0]) == answer.reply or id.split(".")[0] in mentioned
        ]
        if not named and (answer.reply or len(keys) == _MOST_ALIKE):
            return None
        replies = [reply for key in named or keys if (reply := await self._talk.reply(key))]
        fitting = replies if named else [one for one in replies if self._gave(one, answer.text)]
        # After Stop, a client keeps whatever text had come.
        if len(replies) == 1 and replies[0].run.status in ("cancelled", "queued", "running"):
            fitting = replies
        return fitting[0] if len({one.run.thread for one in fitting}) == 1 else None

    def _gave(self, reply: Reply, text: str) -> bool:
        """Whether the text holds this reply's answer.

        Words before a call, and notices, may stand around it.
        """
        answer = notices.text_of(self._talk, reply.run)
        return reply.run.status == "done" and _in_paragraphs(answer) in _in_paragraphs(text)

    @contextlib.asynccontextmanager
    async def _claiming(self, last: Reply) -> AsyncIterator[bool]:
        """Says whether this call is the first to follow `last` on its thread.

        Any other is a branch, and gets a new thread, so that it does not see the first.
        """
        place = self._talk.place("next", last.id)
        is_next = await self._talk.bookmark(place, "", self._call)
        try:
            yield is_next
        except Exception:
            if is_next:
                await self._talk.unbookmark(place, "")
            raise

    async def _said(self, messages: Sequence[Spoken]) -> list[_Said]:
        _check_files(sum(len(one.files) for one in messages))
        if sum(not one.text and bool(one.reply) for one in messages) > _MOST_REFERENCES:
            raise Problem(422, f"A request can refer to at most {_MOST_REFERENCES} earlier answers.")
        said = []
        for one in messages:
            text = one.text
            if one.reply and not text:
                if not (reply := await self._talk.reply(one.reply)):
                    raise _no_such_reply("input", one.reply)
                text = notices.text_of(self._talk, reply.run)
            said.append(_Said(one.role, text, await intake.decoded(one.files)))
        return said

    async def _stored(self, last: Reply) -> list[_Said]:
        runtime = self._talk.api.runtime
        stored = await chats.said_up_to(runtime, last.run.id)
        _check_files(sum(len(one.files) for one in stored))
        return [
            _Said(role, text, [await runtime.file(*ids) for ids in files]) for role, text, files in stored
        ]

    async def _submit(
        self, thread: str | None, said: list[_Said], mentioned: Sequence[str], replaces: Sequence[str] = ()
    ) -> Reply:
        """Sends the last message with the others as its history.

        Their files come with it, and each says which were its own.
        """
        history: list[dict[str, str]] = []
        attached: list[File] = []
        for one in said[:-1]:
            names = [file.name or f"file {at}" for at, file in enumerate(one.files, len(attached) + 1)]
            note = f"(Attached here, and shown with a later message: {', '.join(names)}.)" if names else ""
            history.append({"role": one.role, "content": "\n\n".join(filter(None, [one.text, note]))})
            attached += one.files
        for id in mentioned if history else ():
            first = next(
                (one for one in history if one["role"] == "assistant" and id in one["content"]), None
            )
            if first and (reply := await self._talk.reply(id)) and reply.run.status not in UNFINISHED:
                first["content"] += (
                    f"\n\n[That run has since ended.]\n\n{notices.text_of(self._talk, reply.run)}"
                )
        return await self._talk.send(
            said[-1].text,
            thread=thread,
            key=self._key,
            files=[*attached, *said[-1].files],
            history=[one for one in history if one["content"].strip()],
            terms=self._turn.terms._replace(replaces=replaces),
            mentioned=mentioned,
        )


def _in_paragraphs(text: str) -> str:
    """The text with each paragraph trimmed, as clients trim what they keep."""
    return "".join(f"\n\n{one.strip()}" for one in text.split("\n\n") if one.strip()) + "\n\n"


def _check_files(count: int) -> None:
    if count > limits.FILES_PER_MESSAGE:
        most = limits.FILES_PER_MESSAGE
        raise Problem(
            422, f"A message can have at most {most} files, with those of earlier ones on no thread."
        )


def _no_such_reply(field: str, id: str) -> Problem:
    return Problem(404, f"There is no response {id[:100]!r} for this agent and user.", field=field)
