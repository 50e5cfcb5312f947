"""One person's conversation with one agent, for a request in any chat protocol."""

import contextlib
import re
from collections.abc import AsyncGenerator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from fastapi import Request

from rondel.common.errors import NotFound
from rondel.common.ids import digest
from rondel.core.calls.terms import NO_TERMS, Terms
from rondel.core.entries import UNFINISHED
from rondel.core.files import File
from rondel.core.run import Event, Run
from rondel.intake import submission
from rondel.server import intake, streams
from rondel.server.answers import Problem
from rondel.server.api import Api
from rondel.server.auth.caller import Caller
from rondel.service.chat import chats
from rondel.service.receipts import Owner
from rondel.service.waits import steering

REPLY_ID = re.compile(r"(run_[0-9a-f]{27})(?:\.([0-9]{1,9}))?")

# A chat client sends its whole conversation each time, and its instructions may be as long.
_MESSAGES_OF_INSTRUCTIONS = 10


class Reply(NamedTuple):
    """What answers one message: a run, or the rest of a run that the message answered or steered."""

    run: Run[Any]
    after: int = 0  # The id of the event that it follows.
    is_stored: bool = False  # The message was sent again, and what it did is not done again.

    @property
    def id(self) -> str:
        return f"{self.run.id}.{self.after}" if self.after else self.run.id


@dataclass(frozen=True)
class Conversation:
    request: Request
    api: Api
    caller: Caller
    agent: str
    user: str | None
    is_streamed: bool = True
    # Text is not stored, so a run is listened to from the moment that it is sent.
    listening: dict[str, AsyncGenerator[Event]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        request: Request,
        api: Api,
        caller: Caller,
        agent: str,
        named: str | None,
        *,
        is_streamed: bool = True,
    ) -> Self:
        """The conversation of a request. `named` is the user that it names, over whom `user_header` wins."""
        header = api.settings.user_header if caller.role == "service" else None
        sent = request.headers.getlist(header) if header else []
        if len(sent) > 1 or sent == [""]:
            raise Problem(422, f"The header {header} must name one user, or be left out.")
        user = submission.name("user", sent[0] if sent else caller.user_for(named))
        return cls(
            request, api, caller, intake.agent_named(api, caller, agent, status=404), user, is_streamed
        )

    @property
    def owner(self) -> Owner:
        return Owner(self.caller.home, self.agent, self.user)

    @property
    def base_url(self) -> str:
        """Where the person's browser reaches this server."""
        seen = self.request.url.replace(path=self.request.scope.get("root_path", ""), query="")
        return (self.api.settings.url or str(seen)).rstrip("/")

    @property
    def has_left(self) -> bool:
        """Whether the client went away. A server that stops has not been left, and its runs go on."""
        return bool(self.request.scope.get("rondel.left"))

    def place(self, *parts: object) -> str:
        """A name to keep bookmarks under, which no other person's request can arrive at."""
        return digest(*self.owner, *parts)

    async def bookmark(self, place: str, key: str, value: str = "") -> bool:
        return await chats.add_bookmark(self.api.runtime, self.owner, place, key, value)

    async def unbookmark(self, place: str, key: str) -> None:
        await chats.remove_bookmark(self.api.runtime, self.owner, place, key)

    async def bookmarks(self, place: str, most: int) -> list[str]:
        return await chats.bookmarks_at(self.api.runtime, self.owner, place, most)

    async def turns(self, thread: str, most: int) -> list[Run[Any]]:
        return await chats.turns(self.api.runtime, self.owner, thread, self.caller.role, most)

    async def current(self, run: Run[Any]) -> Run[Any]:
        return await self.api.runtime.get(run.id, **self.caller.view)

    async def reply(self, text: str) -> Reply | None:
        """The reply whose id the text starts with. None if it is someone else's, or has been erased."""
        if named := REPLY_ID.match(text):
            with contextlib.suppress(NotFound):
                run = await self.api.runtime.get(named[1], **self.caller.view)
                is_theirs = (run.tenant, run.agent, run.user) == self.owner
                if is_theirs and run.input is not None and not (run.parent or run.fork):
                    return Reply(run, int(named[2] or 0))
        return None

    async def pending(self, thread: str | None, also: Sequence[str] = ()) -> list[chats.Pending]:
        return await chats.pending(self.api.runtime, self.owner, thread, also, self.caller.role)

    async def send(
        self,
        input: str,
        *,
        thread: str | None,
        key: str | None,
        files: Sequence[File] = (),
        history: Sequence[Mapping[str, str]] = (),
        terms: Terms = NO_TERMS,
        mentioned: Sequence[str] = (),
    ) -> Reply:
        """Submits a message.

        Its run will not ask again for an approval that already waits, whether on its own thread or in the
        runs that are `mentioned`.
        """
        most = self.api.runtime.agents[self.agent].max_input_chars * _MESSAGES_OF_INSTRUCTIONS
        if len(terms.instructions) > most:
            raise Problem(422, f"The request's own instructions are longer than {most:,} characters.")
        waiting = await self.pending(thread, mentioned)
        run = await intake.submit(
            self.request,
            self.caller,
            self.agent,
            input,
            terms._replace(
                keeps_history=bool(history),
                pending_calls=[call for one in waiting for call in one.calls],
                pending_tools=sorted({asked.tool for one in waiting for asked in one.run.approvals}),
            ),
            user=self.user,
            thread=thread,
            key=key,
            files=files,
            history=history,
        )
        after = 0
        if run.joined:
            finding = steering.events_from(self.api.runtime, run)
            # An answer's run is known at once. It is needed even if the client has left, to be cancelled.
            is_answer = run.joined.kind == "answer"
            if not (place := await (finding if is_answer else streams.hold(self.request, finding))):
                raise Problem(503, f"The connection was ended early. The run {run.id} has the message.")
            run, after = await self.api.runtime.get(place[0], **self.caller.view), place[1]
        await self._listen(run)
        for one in waiting:
            await self.bookmark(self.place("waiting before", run.id), one.run.id)
        return Reply(run, after)

    async def waiting_before(self, reply: str, most: int) -> list[str]:
        """The ids of the conversation's runs that were waiting when the reply's message was sent."""
        return await self.bookmarks(self.place("waiting before", reply.partition(".")[0]), most)

    async def again(self, earlier: Reply) -> Reply | None:
        """What answers Regenerate. None where the earlier run changed nothing, so that a new one is safe."""
        run = earlier.run
        if run.status in UNFINISHED:
            return earlier
        if not (earlier.after or (await chats.conduct(self.api.runtime, run.id)).acted):
            return None
        if run.status in ("done", "refused"):
            return earlier._replace(is_stored=True)
        await self._listen(retry := await intake.retry(self.request, self.caller, run))
        return Reply(retry)

    async def _listen(self, run: Run[Any]) -> None:
        if self.is_streamed:
            events = self.listening[run.id] = self.api.runtime.events(run.id, **self.caller.view)
            await anext(events)  # The first only says that the run is queued.
            # Not earlier, since the request may end meanwhile, and a running generator cannot be closed.
            self.request.scope["rondel.until_end"].push_async_callback(events.aclose)
