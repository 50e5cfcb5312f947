"""What comes in through channels: a message becomes a run, and a press a decision."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import replace
from typing import Any

from rondel.channels import listening, posting, quoting, words
from rondel.channels.opened import OpenChannel
from rondel.channels.protocol import Event, Message, Press, Rejected
from rondel.common import heavy, jsontext
from rondel.common.errors import (
    ConfigError,
    Conflict,
    LookupFailed,
    RondelError,
    StoreError,
    ThreadFull,
)
from rondel.common.ids import digest
from rondel.common.secrets import Secrets
from rondel.common.sharing.buckets import Buckets
from rondel.common.times.retry_after import NotBefore
from rondel.core.chats import Chat
from rondel.core.entries import Identity, LegPaused
from rondel.intake import submission
from rondel.scheduler.jobs import JobKind
from rondel.service import receipts
from rondel.service.chat import buttons, chats
from rondel.service.operating import load
from rondel.service.runs import Submission
from rondel.service.runtime import Service, count_request
from rondel.settings.channel import Channel
from rondel.settings.server import Server
from rondel.store.journals.waiting import pauses, waits
from rondel.store.work import posts
from rondel.triggers.refusals import Source
from rondel.triggers.senders import Unverified
from rondel.triggers.webhooks import Receipt, refusal

log = logging.getLogger("rondel")

_NOTICES_PER_MINUTE = 20
_FETCH_WAITS = (0.5, 2)
_LONGEST_WAIT = 30
_MOST_REMEMBERED = 1_000
_QUESTIONS_SEARCHED = 50
_ALBUM_SECONDS = 3  # How long a run is put off, for the other parts of its album to come.
_BUSY = "I have too many messages waiting. Please send that again later."


class Channels:
    def __init__(self, service: Service, settings: Iterable[Channel], server: Server) -> None:
        self._service = service
        self._server = server
        self._open = {one.name: OpenChannel(one, self._service._parts.secrets) for one in settings}
        self._rates = Buckets()
        self._places = heavy.Places()
        self._tasks: set[asyncio.Task[None]] = set()  # Those that listen, and those that take an event.
        self._has_stopped = False
        self._turned_away: dict[str, None] = {}  # So that a message which comes twice gets one notice.

    def job_kinds(self) -> dict[str, JobKind]:
        return posting.kinds(self._open, self._service._feed)

    async def close(self) -> None:
        for channel in self._open.values():
            with contextlib.suppress(RondelError):
                await channel.call("close")

    @property
    def _listening(self) -> list[OpenChannel]:
        return [one for one in self._open.values() if one.messenger.can("listen")]

    def start(self, lease: float) -> None:
        """Listens to each channel that needs it, whenever no other process does."""
        self._has_stopped = False
        for one in self._listening:
            self._begin(
                listening.under_a_lease(self._service._db, one, functools.partial(self._take, one), lease)
            )

    def recurring(self) -> dict[str, Callable[[], Awaitable[float | None]]]:
        """In place of `start`. Temporal gives each to one worker, and to another if that stops or dies."""
        self._has_stopped = False

        async def listen(channel: OpenChannel) -> float:
            if not self._has_stopped:
                task = self._begin(listening.listen(channel, functools.partial(self._take, channel)))
                try:
                    await asyncio.wait([task])
                finally:
                    task.cancel()
            return 1

        return {f"channel {one.name}": functools.partial(listen, one) for one in self._listening}

    async def stop(self) -> None:
        """An event that is cut short was not acknowledged, and comes again."""
        self._has_stopped = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _begin(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def receive(self, name: str, given: Mapping[str, str], body: bytes) -> Receipt:
        """Takes a request, whose `body` must be the bytes as sent. Its runs are durable by the return."""
        if (channel := self._open.get(name)) is None:
            return refusal(404, "There is no such channel.")
        headers = {name.lower(): jsontext.well_formed(value) for name, value in given.items()}
        try:
            read = await channel.call("read", headers, body)
            if isinstance(read, Mapping):
                return Receipt(200, dict(read))
            for event in read or ():
                await self._take(channel, event)
        except Unverified as error:
            settings = channel.settings
            source = Source(settings.tenant, f"channel:{name}", settings.agent)
            self._service.triggers.refusals.count(source, error.reason)
            return refusal(401, error)
        except ConfigError as error:
            return refusal(400, error)
        except RondelError as error:
            log.error("The channel %s could not take an event. %s", name, channel.explain(error))
            return refusal(503, "The event could not be stored. Send it again later.")
        return Receipt(200, {})

    async def _take(self, channel: OpenChannel, event: Event) -> None:
        """Goes on if the service hangs up, as Slack does after three seconds."""
        await asyncio.shield(self._begin(self._in_order(channel, event)))

    async def _in_order(self, channel: OpenChannel, event: Event) -> None:
        """Raises only where the event is to come again."""
        async with self._places.one_of(1, (channel.name, event.chat, event.sender)):
            try:
                if isinstance(event, Press):
                    said: str | None = await buttons.decide(self._service, channel.settings, event)
                else:
                    said = await self._message(channel, event)
            except (StoreError, LookupFailed):
                raise
            except Exception as error:  # It would fail again, and hold up all that come after it.
                log.error("The channel %s dropped an event. %s", channel.name, channel.explain(error))
                said = "Something went wrong. Please try again."
        if said and not self._rates.take(("notice", channel.name, event.sender), _NOTICES_PER_MINUTE):
            try:
                await channel.call_in(event.chat, "tell", event, said)
            except RondelError as error:
                log.warning("The channel %s could not show a notice. %s", channel.name, error)

    async def _message(self, channel: OpenChannel, message: Message) -> str | None:
        """What to tell the sender, if it makes no run."""
        service, settings = self._service, channel.settings
        chat = Chat(channel.name, str(message.chat), str(message.sender), bool(message.group))
        if not (chat.id and chat.sender and settings.admits(chat.sender)):
            log.info(
                "The channel %s ignored %r, who is not among its users.", channel.name, chat.sender[:100]
            )
            return None
        who = submission.identity(settings.agent, user=chat.user, tenant=settings.tenant, thread=chat.thread)
        key = quoting.key_of(chat, message.id)
        if key in self._turned_away or await receipts.has_run(service, who.tenant, who.agent, who.user, key):
            return None
        album = message.album and digest("album", quoting.key_of(chat, message.album))
        begun = await chats.bookmarks_at(service, _owner(who), album, 1) if album else []
        if not (message.addressed or begun):
            return None
        try:
            await self._admit(who)
            if (form := words.FORM_ANSWER.match(message.text)) and await self._fill_in(who, *form.groups()):
                return None
            message = await self._completed(channel, message)
            id = await self._submit(who, chat, message, key, begun[0] if begun else None)
            if album and not begun:
                await chats.add_bookmark(service, _owner(who), album, id)
        except Conflict:  # Another process has just stored it, or its form has been answered.
            pass
        except (ConfigError, Rejected, ThreadFull) as error:
            self._turned_away[key] = None
            if len(self._turned_away) > _MOST_REMEMBERED:
                del self._turned_away[next(iter(self._turned_away))]
            return _BUSY if isinstance(error, ThreadFull) else channel.explain(error)
        return None

    async def _submit(self, who: Identity, chat: Chat, message: Message, key: str, begun: str | None) -> str:
        """The id of its run. `begun` is the run of an earlier part of its album."""
        service = self._service
        is_workflow = service.agents[who.agent].is_workflow
        # A workflow's code would take quotes for the sender's files, and its questions take no files.
        if is_workflow and message.text:
            message = replace(message, quotes=())
        with_turns = chat.is_group and not (is_workflow or begun)
        quoted = await self._quoted(who, chat, message, with_turns=with_turns, is_later_part=bool(begun))
        if begun and not (is_workflow or quoted.labels):
            await service._steer(who._replace(id=begun), message.text, key, message.files, "user")
            return begun
        options: Submission = {"user": who.user, "tenant": who.tenant, "thread": who.thread, "key": key}
        options |= {"files": message.files, "role": "user"}
        # A message that is put off would not answer an open question.
        if message.album and not (begun or is_workflow or await self._is_asked(who)):
            options["delay"] = _ALBUM_SECONDS
        submitted = await service._submit(who.agent, message.text, options, quoted=quoted)
        if submitted.state.paused_by:
            await service._db.write(posts.tell_if_paused, submitted.run)
            service._parts.work.wake()
        return submitted.run.identity.id

    async def _admit(self, who: Identity) -> None:
        """The limits that the HTTP API has for a user."""
        most = self._server.requests_per_minute["user"]
        shared = most and await count_request(self._service, who.person, most)
        if self._rates.take(who.person, most) if shared is None else shared:
            raise Rejected("That is more messages than I can take in a minute. Please slow down.")
        queued, own = await load.queued(self._service, who.tenant, who.user)
        if queued >= self._server.max_queued or own >= self._server.max_queued_per_user:
            raise Rejected(_BUSY)

    async def _questions(self, who: Identity) -> list[pauses.StoredPause]:
        """The last that the sender was asked on this thread, open or not."""
        which = pauses.WaitFilter(None, who.tenant, who.user, kinds=["question"])
        found = await self._service._db.read(waits.search, LegPaused, which, _QUESTIONS_SEARCHED)
        return [one for one in found if one.who.thread == who.thread and not one.asked.for_staff]

    async def _is_asked(self, who: Identity) -> bool:
        return any(one.status == "open" and one.asked.takes_any_text for one in await self._questions(who))

    async def _fill_in(self, who: Identity, code: str, text: str) -> bool:
        """Says whether the code is that of one of the sender's questions."""
        for found in await self._questions(who):
            if found.asked.wait.endswith(code.lower()):
                pauses.check_open(found)
                filled = words.filled_in(text, found.asked.schema)
                await self._service.answer(found.asked.wait, filled, by=who.user)
                return True
        return False

    async def _completed(self, channel: OpenChannel, message: Message) -> Message:
        for wait in (*_FETCH_WAITS, None):
            try:
                completed: Message = await channel.call("complete", message)
                return completed
            except Rejected:
                raise
            except RondelError as error:
                least = error.seconds if isinstance(error, NotBefore) else 0
                if wait is None or least > _LONGEST_WAIT:
                    log.warning("The channel %s could not fetch a file. %s", channel.name, error)
                    break
                await asyncio.sleep(max(wait, least))
        raise Rejected("I could not fetch what came with that message. Please send it again.")

    async def _quoted(
        self, who: Identity, chat: Chat, message: Message, *, with_turns: bool, is_later_part: bool
    ) -> quoting.Quoted:
        db, view = self._service._db, functools.partial(self._service._parts.view, role="user")
        if not (with_turns or message.quotes):
            return quoting.Quoted([], {})
        turns = await db.read(quoting.others_turns, who) if with_turns else []
        seen = await heavy.run(who.person, lambda: quoting.quotes_of(turns, view))
        return await db.read(quoting.new_to_the_thread, who, chat, message, seen, is_later_part)


def _owner(who: Identity) -> receipts.Owner:
    return receipts.Owner(tenant=who.tenant, agent=who.agent, user=who.user)


async def check(settings: Channel, *, offline: bool) -> str:
    """For `rondel check`."""
    channel = OpenChannel(settings, Secrets(settings.secrets))
    try:
        return "was not contacted" if offline else str(await channel.call("check"))
    finally:
        await channel.call("close")
