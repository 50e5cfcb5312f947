"""The jobs that bring a chat up to date with a run. Those of one thread share a lock, which orders them.

Each message that is posted is noted, so a job that is tried again sends only what is missing.
"""

import asyncio
import contextlib
import logging
from collections.abc import Mapping, Sequence
from typing import get_args

from rondel.channels import words
from rondel.channels.opened import OpenChannel
from rondel.channels.protocol import Button, Post, Rejected
from rondel.channels.text import PostWriter
from rondel.common import heavy
from rondel.common.errors import NotFound, RondelError, StoreError
from rondel.common.ids import digest
from rondel.common.times.retry_after import NotBefore
from rondel.core.chats import Chat, chat_of, user_of
from rondel.core.entries import PauseKind
from rondel.core.run import Event
from rondel.deployment.resources import Deployment
from rondel.live import follow
from rondel.live.feed import Feed
from rondel.outbox.jobs import WAITS
from rondel.scheduler.jobs import JobKind
from rondel.store import chats
from rondel.store.database import Database
from rondel.store.journals import fetching, runs
from rondel.store.journals.waiting import approvals, pauses
from rondel.store.work import deliveries, jobs, posts
from rondel.store.work.jobs import Job
from rondel.trace.views import Viewer, run_of

log = logging.getLogger("rondel")

# Slack allows about 50 edits a minute, and Telegram one a second, or 20 a minute in a group.
_EDIT_SECONDS = 1.2
_SLOWER_IN_A_GROUP = 2.5
_MOST_EDITS = 500
_SLOTS = 256
_ANSWER, _PAUSE = "answer", "pause"


class _RunInChat:
    """What one run has in its chat. Each `slot` is a row of messages, such as the answer or a card."""

    def __init__(
        self, db: Database, job: Job, channel: OpenChannel, chat: Chat, deployment: Deployment
    ) -> None:
        self.db, self.job, self.channel, self.chat = db, job, channel, chat
        self._deployment = deployment

    def viewer(self, agent: str) -> Viewer:
        agents = self._deployment.agents
        return Viewer(agents.get(agent), "user", self._deployment.secrets, agents)

    async def has(self, slot: str) -> bool:
        return bool(await self.db.read(chats.posted, self.job.run, slot))

    async def show(
        self,
        slot: str,
        text: PostWriter,
        buttons: Sequence[Button] = (),
        to: str | None = None,
        *,
        new: bool = True,
    ) -> None:
        """Makes the slot hold this text. Without `new`, it changes only a slot that has been posted."""
        place, user = to or self.chat.id, user_of(self.chat.channel, to or self.chat.sender)
        there = await self._there(slot, place)
        if not (new or (there and self.channel.can_edit)):
            return
        wanted = await heavy.run(
            self.job.run.identity.person, lambda: text.posts(self.channel.messenger.limit)
        )
        for part, post in enumerate(wanted):
            post = post._replace(
                buttons=buttons if part == len(wanted) - 1 else (), key=self._key(slot, part)
            )
            if part in there and (there[part].content == digest(post) or not self.channel.can_edit):
                continue
            if part in there:
                try:
                    await self._edit(place, slot, part, there[part].id, post, user)
                    continue
                except Rejected:  # Someone has deleted it. What follows it goes too, to keep the order.
                    await self._remove(place, slot, there, part)
                    if self.job.kind == posts.STREAM:  # Otherwise each refused edit would be a new message.
                        raise
            if new:
                await self._send(place, slot, part, post, user)
        await self._remove(place, slot, there, len(wanted))

    def _key(self, slot: str, part: int) -> str:
        return digest(self.job.run.identity.id, slot, part)

    async def _there(self, slot: str, place: str) -> dict[int, chats.Posted]:
        there = await self.db.read(chats.posted, self.job.run, slot)
        for part in [part for part, one in there.items() if one.id is None]:
            found = None
            with contextlib.suppress(Rejected):
                found = await self.channel.call_in(place, "find", place, self._key(slot, part))
            if found is None:
                await self.db.write(chats.forget, self.job, slot, part)
                del there[part]
            else:
                there[part] = chats.Posted(str(found), "")
        return there

    async def _send(self, place: str, slot: str, part: int, post: Post, user: str) -> None:
        # With no id, the note says that the message may or may not have arrived.
        await self.db.write(chats.note, self.job, slot, part, user, None, "")
        try:
            id = await self.channel.call_in(place, "send", place, post)
        except (NotBefore, Rejected):
            await self.db.write(chats.forget, self.job, slot, part)
            raise
        await self.db.write(chats.note, self.job, slot, part, user, str(id), digest(post))

    async def _edit(self, place: str, slot: str, part: int, id: str | None, post: Post, user: str) -> None:
        await self.db.write(chats.note, self.job, slot, part, user, id, "")
        await self.channel.call_in(place, "edit", place, id, post)
        await self.db.write(chats.note, self.job, slot, part, user, id, digest(post))

    async def _remove(self, place: str, slot: str, there: dict[int, chats.Posted], first: int) -> None:
        for part in [part for part in there if part >= first and self.channel.can_edit]:
            with contextlib.suppress(Rejected):
                await self.channel.call_in(place, "delete", place, there[part].id)
            await self.db.write(chats.forget, self.job, slot, part)
            del there[part]

    async def end(self) -> None:
        state = await self.db.read(runs.get, runs.Where(self.job.run.identity.id))
        run = await heavy.run(state.identity.person, lambda: run_of(state, self.viewer(state.identity.agent)))
        text = await heavy.run(state.identity.person, lambda: words.answer(run))
        await self.show(_ANSWER, text)
        await self.show(_PAUSE, PostWriter())
        for output in () if "silent" in run.flags else run.outputs:
            with contextlib.suppress(NotFound):  # Retention has removed it.
                await self._upload(output.id)
        for wait in await self.db.read(chats.waits_of, self.job.run):
            with contextlib.suppress(Rejected):
                await self.wait(wait)

    async def _upload(self, id: str) -> None:
        sent, refused = f"{id} sent", f"{id} refused"
        if await self.has(sent):
            return
        file = await self.db.read(fetching.file_of, runs.Where(self.job.run.identity.id), id)
        try:
            await self.db.write(jobs.fence, self.job)
            await self.channel.call_in(self.chat.id, "upload", self.chat.id, file)
        except Rejected as error:
            log.warning("The channel %s could not send a file. %s", self.channel.name, error)
            text = PostWriter()
            text.add(f"The file {file.name or id} could not be sent here.")
            await self.show(refused, text)
        await self.db.write(chats.note, self.job, sent, 0, self.chat.user, "", "")

    async def wait(self, id: str) -> None:
        """Posts its cards if it is open, and otherwise puts the outcome in place of their buttons."""
        if asked := next(iter(await self.db.read(approvals.search, approvals.WaitFilter(id), 1)), None):
            approvers, is_open = self.channel.settings.approvers, asked.status == "open"
            cards = await asyncio.to_thread(
                words.for_approval, asked, self.chat, approvers, self.viewer(asked.agent)
            )
        else:
            found = await self.db.read(pauses.get, pauses.WaitFilter(id, kinds=get_args(PauseKind)))
            is_open = found.status == "open"
            cards = await asyncio.to_thread(words.for_pause, found, self.chat, self.viewer(found.agent))
        if is_open:  # What was streamed is no answer, and the answer belongs below the card.
            await self.show(_ANSWER, PostWriter())
        refusal = None
        for to, text, buttons in cards:
            try:
                await self.show(f"{id} {digest(to)}", text, buttons, to, new=is_open)
            except Rejected as error:  # One approver who cannot be reached keeps it from no other.
                refusal = error
        if refusal:
            raise refusal

    async def pause(self) -> None:
        """Says why no answer comes. The note goes when the run ends."""
        state = await self.db.read(runs.get, runs.Where(self.job.run.identity.id))
        # Nobody waits for a reminder.
        if state.status == "queued" and state.paused_by and not state.trigger:
            note = PostWriter()
            note.add(words.PAUSED)
            await self.show(_ANSWER, PostWriter())  # The answer is then a new message, which people notice.
            await self.show(_PAUSE, note)

    async def stream(self, feed: Feed, request: int) -> None:
        """Shows one model call's text as it grows. A call that ends within a moment is not shown."""
        pieces: list[str] = []

        async def to_its_end() -> Event | None:
            viewer = self.viewer(self.job.run.identity.agent)
            events = follow.events(self.db, feed, self.job.run, viewer, request)
            async with contextlib.aclosing(events):
                async for event in events:
                    if event.type == "text.reset":
                        pieces.clear()
                    elif event.type == "text.delta":
                        pieces.append(event.text)
                    else:
                        return event
            return None

        async def catch_up(said: str, *, new: bool) -> None:
            text = PostWriter()
            await heavy.run(self.job.run.identity.person, lambda: text.markdown(said.strip() or "…"))
            await self.show(_ANSWER, text, new=new and bool(said.strip()))

        call, shown = asyncio.create_task(to_its_end()), None
        try:
            for _ in range(_MOST_EDITS):
                await asyncio.wait(
                    [call], timeout=_EDIT_SECONDS * (_SLOWER_IN_A_GROUP if self.chat.is_group else 1)
                )
                if call.done():
                    break
                if shown != (shown := "".join(pieces)):
                    await catch_up(shown, new=True)
            # What comes next may take long: a wait before another try, or tools.
            if (last := call.done() and call.result()) and last.type == "model.failed":
                await catch_up("", new=False)
            elif last and last.data.get("tools") and shown:
                await catch_up("".join(pieces), new=False)
        finally:
            call.cancel()
            await asyncio.gather(call, return_exceptions=True)


def kinds(channels: Mapping[str, OpenChannel], feed: Feed) -> dict[str, JobKind]:
    def shown_by(db: Database, job: Job, deployment: Deployment) -> _RunInChat:
        chat = chat_of(job.run.identity)
        if chat is None:
            raise Rejected("The run's thread has been deleted.")
        if (channel := channels.get(chat.channel)) is None:
            # It is tried again, since in a rolling deploy another worker may have the channel.
            raise RondelError(f"There is no channel {chat.channel} any more. Put it back to have this sent.")
        if channel.settings.tenant != job.run.identity.tenant or not channel.settings.admits(chat.sender):
            raise Rejected(f"The run's user is not among the users of the channel {chat.channel}.")
        return _RunInChat(db, job, channel, chat, deployment)

    async def post(db: Database, job: Job, deployment: Deployment) -> None:
        wait = await db.read(deliveries.awaited, job)
        try:
            shown = shown_by(db, job, deployment)
            await (shown.wait(wait) if wait else shown.end())
        except NotBefore as error:
            return await db.write(jobs.retry, job, error.seconds)
        except Rejected as error:
            log.error("The delivery %s has failed for good. %s", job.subject, error)
            return await db.write(jobs.fail, job, str(error))
        except NotFound:  # It has just been erased, and its job with it.
            pass
        await db.write(jobs.finish if wait else chats.finish, job)

    async def stream(db: Database, job: Job, deployment: Deployment) -> None:
        try:
            shown = shown_by(db, job, deployment)
            if job.subject == posts.PAUSE:
                await shown.pause()
            elif shown.channel.can_edit:
                await shown.stream(feed, int(job.subject))
        except NotBefore as error:
            return await db.write(jobs.retry, job, error.seconds)
        except StoreError:
            raise
        except RondelError:  # The answer follows whole, and its delivery reports what is wrong.
            pass
        await db.write(jobs.finish, job)

    return {
        posts.POST: JobKind(post, slots=_SLOTS, waits=WAITS),
        posts.STREAM: JobKind(stream, _SLOTS, WAITS[:2], give_up=lambda tx, job, _: jobs.finish(tx, job)),
    }
