"""What comes in through channels: a message becomes a run, and a press a decision."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Iterable, Mapping

from rondel.channels import listening, posting, quoting, words
from rondel.channels.opened import OpenChannel
from rondel.channels.protocol import Event, Message, Press, Rejected
from rondel.common import heavy, jsontext, limits
from rondel.common.buckets import Buckets
from rondel.common.errors import (
    ConfigError,
    Conflict,
    LookupFailed,
    NotFound,
    RondelError,
    StoreError,
    ThreadFull,
)
from rondel.common.retry_after import NotBefore
from rondel.common.secrets import Secrets
from rondel.core.chats import Chat, chat_of, user_of
from rondel.core.entries import Identity, LegPaused
from rondel.intake import submission
from rondel.scheduler.jobs import JobKind
from rondel.service import load, receipts
from rondel.service.runs import Submission
from rondel.service.runtime import Service, count_request
from rondel.settings.channel import Channel
from rondel.settings.server import Server
from rondel.store.journals import approvals, pauses, runs, waits
from rondel.store.work import posts
from rondel.triggers.senders import Unverified
from rondel.triggers.webhooks import Receipt, refusal

log = logging.getLogger("rondel")

_NOTICES_PER_MINUTE = 20
_FETCH_WAITS = (0.5, 2)
_LONGEST_WAIT = 30
_MOST_REMEMBERED = 1_000
_QUESTIONS_SEARCHED = 50
_BUSY = "I have too many messages waiting. Please send that again later."
_NOT_YOURS = "This is not yours to decide."


class Channels:
    def __init__(self, service: Service, settings: Iterable[Channel], server: Server) -> None:
        self._service = service
        self._server = server
        self._open = {one.name: OpenChannel(one, self._service._parts.secrets) for one in settings}
        self._rates = Buckets()
        self._places = heavy.Places()
        self._taking: set[asyncio.Task[None]] = set()
        self._turned_away: dict[str, None] = {}  # So that a message which comes twice gets one notice.

    def job_kinds(self) -> dict[str, JobKind]:
        return posting.kinds(self._open, self._service._feed)

    async def close(self) -> None:
        for channel in self._open.values():
            with contextlib.suppress(RondelError):
                await channel.call("close")

    def start(self, stack: contextlib.AsyncExitStack, *, listens: bool, lease: float) -> None:
        """It takes events until the stack is closed."""
        listeners = [
            asyncio.create_task(
                listening.in_turn(self._service._db, one, functools.partial(self._take, one), lease)
            )
            for one in self._open.values()
            if listens and one.messenger.can("listen")
        ]

        async def stop() -> None:
            # An event that is cut short was not acknowledged, and comes again.
            for task in (tasks := [*listeners, *self._taking]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        stack.push_async_callback(stop)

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
            return refusal(401, error)
        except ConfigError as error:
            return refusal(400, error)
        except RondelError as error:
            log.error("The channel %s could not take an event. %s", name, channel.explain(error))
            return refusal(503, "The event could not be stored. Send it again later.")
        return Receipt(200, {})

    async def _take(self, channel: OpenChannel, event: Event) -> None:
        """Goes on if the service hangs up, as Slack does after three seconds."""
        self._taking.add(task := asyncio.create_task(self._in_order(channel, event)))
        task.add_done_callback(self._taking.discard)
        await asyncio.shield(task)

    async def _in_order(self, channel: OpenChannel, event: Event) -> None:
        """Raises only where the event is to come again."""
        async with self._places.one_of(1, (channel.name, event.chat, event.sender)):
            try:
                said = await (
                    self._press(channel, event) if isinstance(event, Press) else self._message(channel, event)
                )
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
        try:
            await self._admit(who)
            if (form := words.FORM_ANSWER.match(message.text)) and await self._fill_in(who, *form.groups()):
                return None
            message = await self._completed(channel, message)
            options: Submission = {"user": who.user, "tenant": who.tenant, "thread": who.thread, "key": key}
            options |= {"files": message.files, "role": "user"}
            await service._submit(
                who.agent, message.text, options, quoted=await self._quoted(who, chat, message)
            )
        except Conflict:  # Another process has just stored it, or its form has been answered.
            pass
        except (ConfigError, Rejected, ThreadFull) as error:
            self._turned_away[key] = None
            if len(self._turned_away) > _MOST_REMEMBERED:
                del self._turned_away[next(iter(self._turned_away))]
            return _BUSY if isinstance(error, ThreadFull) else channel.explain(error)
        return None

    async def _admit(self, who: Identity) -> None:
        """The limits that the HTTP API has for a user."""
        most = self._server.requests_per_minute["user"]
        shared = most and await count_request(self._service, who.person, most)
        if self._rates.take(who.person, most) if shared is None else shared:
            raise Rejected("That is more messages than I can take in a minute. Please slow down.")
        queued, own = await load.queued(self._service, who.tenant, who.user)
        if queued >= self._server.max_queued or own >= self._server.max_queued_per_user:
            raise Rejected(_BUSY)

    async def _fill_in(self, who: Identity, code: str, text: str) -> bool:
        """Says whether the code is that of one of the sender's questions."""
        which = pauses.Which(None, who.tenant, who.user, kinds=["question"])
        for found in await self._service._db.read(waits.search, LegPaused, which, _QUESTIONS_SEARCHED):
            if found.asked.wait.endswith(code.lower()) and found.who.thread == who.thread:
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

    async def _quoted(self, who: Identity, chat: Chat, message: Message) -> quoting.Quoted:
        db, view = self._service._db, functools.partial(self._service._parts.view, role="user")
        if not (chat.is_group or message.quotes):
            return quoting.Quoted([], {})
        turns = await db.read(quoting.others_turns, who) if chat.is_group else []
        seen = await heavy.run(who.person, lambda: quoting.quotes_of(turns, view))
        return await db.read(quoting.new_to_the_thread, who, chat, message, seen)

    async def _press(self, channel: OpenChannel, press: Press) -> str:
        """A button says only what is pressed. Whether its presser may decide that is looked up."""
        service, settings, sender = self._service, channel.settings, str(press.sender)
        db, by = service._db, user_of(channel.name, sender)
        id, _, choice = press.value[: limits.NAME_CHARS].rpartition(":")
        try:
            which = approvals.Which(id, settings.tenant)
            asked = next(iter(await db.read(approvals.search, which, 1)), None)
            found = None if asked else await db.read(pauses.get, pauses.Which(id, settings.tenant))
            run = (
                found.root if found else await db.read(runs.find, runs.Where(asked.run_id if asked else None))
            )
            chat = chat_of(run.identity)
            if chat is None or chat.channel != channel.name:
                return _NOT_YOURS
            if asked and asked.approver == "staff":
                may = sender in settings.approvers
            else:
                may = sender == chat.sender and settings.admits(sender)
            if not may:
                return _NOT_YOURS
            if found:
                said = await self._answer(found, choice, by)
            elif choice in (words.YES, words.NO):
                decide = service.approve if choice == words.YES else service.deny
                said = words.outcome((await decide(id, by=by)).status)
            else:
                return _NOT_YOURS
        except (NotFound, ConfigError):
            return _NOT_YOURS
        except Conflict:
            return "This has already been settled, so nothing was done."
        # The run may go on waiting for other decisions, and these buttons are to go now.
        await db.write(posts.add_unless_ended, run, chat, id)
        service._parts.work.wake()
        return said

    async def _answer(self, found: pauses.Found, choice: str, by: str) -> str:
        pause = found.asked
        offered = {str(at): one for at, one in enumerate(pause.choices)}
        if pause.schema is not None and not pause.schema.get("properties"):
            offered[words.YES] = "accept"
        if choice != words.NO and choice not in offered:
            return _NOT_YOURS
        if choice == words.NO:
            await self._service.decline(pause.wait, by=by)
        else:
            await self._service.answer(pause.wait, offered[choice], by=by)
        return words.outcome("declined" if choice == words.NO else "answered")


async def check(settings: Channel, *, offline: bool) -> str:
    """For `rondel check`."""
    channel = OpenChannel(settings, Secrets(settings.secrets))
    try:
        return "was not contacted" if offline else str(await channel.call("check"))
    finally:
        await channel.call("close")
