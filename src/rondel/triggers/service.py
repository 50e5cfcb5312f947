"""`Runtime.triggers`: fires cron ticks and reminders, takes webhooks and empties the inbox."""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from rondel.common import checks, limits
from rondel.common.clock import iso
from rondel.common.errors import StoreError
from rondel.intake import submission
from rondel.reminders.calendar import Calendar
from rondel.settings.agent import AgentSettings
from rondel.store.database import Database
from rondel.store.transaction import Transaction
from rondel.triggers import firings, inbox, rejected, webhooks
from rondel.triggers.cron import Cron
from rondel.triggers.refusals import Reason, Refusals, Source
from rondel.triggers.senders import Unverified
from rondel.triggers.settings import Trigger, by_name
from rondel.triggers.webhooks import Receipt

log = logging.getLogger("rondel")

_RETRY_SECONDS = 1.0
# New rows are noticed by `changed_elsewhere`. This look finds rows that no worker has taken.
_INBOX_LOOK_SECONDS = 300
_NEXT_TICKS = 3


class Triggers:
    def __init__(
        self,
        db: Database,
        triggers: Sequence[Trigger],
        agents: Mapping[str, AgentSettings],
        wake: Callable[[], None],
        stamp: str,
        calendar: Calendar,
    ) -> None:
        """`wake` tells this process's worker that a run was stored. Each run gets the `stamp`."""
        self._db = db
        self._triggers = by_name(triggers, agents)
        self._agents = list(agents)
        self._max_chars = {name: agent.max_input_chars for name, agent in agents.items()}
        self._wake = wake
        self._stamp = stamp
        self._calendar = calendar
        self._crons = [
            Cron(db, one, one.schedule, wake, stamp) for one in self._triggers.values() if one.schedule
        ]
        self.refusals = Refusals(db)
        self._registered = False
        self._changed = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    def start(self) -> None:
        """Starts firing ticks and reminders, and reading the inbox."""
        loops = [_repeat(self._drain_inbox, self._next_change), *map(_tick, self._crons)]
        loops.append(_repeat(self._calendar.fire_due, self._calendar.sleep))
        self._tasks += map(asyncio.create_task, loops)

    def recurring(self) -> dict[str, Callable[[], Awaitable[float | None]]]:
        """In place of `start`, for a scheduler that keeps the timers."""
        return {cron.name: cron.keep_up for cron in self._crons}

    async def by_kind(self, takes_all: bool) -> dict[str, Callable[[str], Awaitable[float | None]]]:
        """What such a scheduler calls when a row has fallen due."""

        async def empty_inbox(_: str) -> None:
            if takes_all:
                await self._drain_inbox()

        await empty_inbox("")  # It lists this runtime's agents, and takes the rows that waited for them.
        return {"inbox": empty_inbox, "reminder": self._calendar.keep_up}

    def changed_elsewhere(self) -> None:
        """Another process has written to the database."""
        self._changed.set()
        self._calendar.changed()

    async def stop(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await self.refusals.stop()

    async def catch_up(self) -> int:
        """Fires the due ticks and reminders, and empties the inbox. Says how many runs that started."""
        now = time.time()
        ticks = sum([await cron.fire_due(now) for cron in self._crons])
        return ticks + await self._calendar.fire_due() + await self._drain_inbox()

    async def receive(self, name: str, headers: Mapping[str, str], body: bytes) -> Receipt:
        """Takes a webhook request, whose `body` must be the bytes as sent. A run is durable by the return."""
        trigger = self._triggers.get(name)
        if trigger is None or not trigger.webhook:
            return webhooks.refusal(404, "There is no such webhook.")
        if len(body) > limits.BODY_BYTES:
            self.count_refusal(name, "too_large")
            return webhooks.refusal(413, f"The body is larger than {limits.BODY_BYTES:,} bytes.")
        try:
            return await webhooks.receive(
                self._db, trigger, self._max_chars[trigger.agent], headers, body, self._wake, self._stamp
            )
        except Unverified as error:
            self.count_refusal(name, error.reason)
            return webhooks.refusal(401, error)

    def count_refusal(self, name: str, reason: Reason) -> None:
        """A name that is no webhook's is not counted, since a stranger chose it."""
        if (trigger := self._triggers.get(name)) and trigger.webhook:
            self.refusals.count(Source(trigger.tenant, trigger.source, trigger.agent), reason)

    async def describe(self, *, tenant: str | None = None) -> list[dict[str, Any]]:
        """Each trigger as JSON, without its secrets or templates."""
        chosen = [one for one in self._triggers.values() if tenant in (None, one.tenant)]
        return await self._db.read(lambda tx: [_describe(tx, trigger) for trigger in chosen])

    async def rejected(self, limit: int = 50, *, tenant: str | None = None) -> list[dict[str, Any]]:
        """The inbox rows, events and ticks that could not become runs, newest first, as JSON."""
        return (await self.rejected_page(limit, tenant=tenant))[0]

    async def rejected_page(
        self, limit: int = 50, *, tenant: str | None = None, cursor: str | None = None
    ) -> tuple[list[dict[str, Any]], str | None]:
        """A page of `rejected`, and the cursor of the next."""
        where = checks.whole("limit", limit), submission.name("tenant", tenant)
        return await self._db.read(rejected.page, *where, cursor)

    async def refused(self, *, tenant: str | None = None) -> list[dict[str, Any]]:
        """How many requests each webhook and channel has lately turned away unread, and why, as JSON."""
        return await self.refusals.recent(submission.name("tenant", tenant))

    async def _next_change(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_INBOX_LOOK_SECONDS):
                await self._changed.wait()
        self._changed.clear()

    async def _drain_inbox(self) -> int:
        if not self._registered and (new := await self._db.read(inbox.unregistered, self._agents)):
            await self._db.write(inbox.register, new)
        self._registered = True
        started = 0
        while await self._db.read(inbox.has_work, self._agents):
            try:
                taken = await self._db.write(inbox.take, self._max_chars)
            finally:
                self._wake()
            started += taken.started
            if taken.marked:
                log.warning("%d inbox rows could not become runs. Their error column says why.", taken.marked)
        return started


async def _tick(cron: Cron) -> None:
    await _repeat(lambda: cron.fire_due(time.time()), cron.sleep)


async def _repeat(work: Callable[[], Awaitable[object]], pause: Callable[[], Awaitable[None]]) -> None:
    """Outlives any failure, such as a full disk, and reports a lasting one once."""
    reported = None
    while True:
        try:
            await work()
        except Exception as error:
            if reported != (reported := str(error)):
                log.error("Triggers are held up. %s", error, exc_info=not isinstance(error, StoreError))
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            reported = None
            await pause()


def _describe(tx: Transaction, trigger: Trigger) -> dict[str, Any]:
    at, run_id = firings.latest(tx, trigger)
    schedule = trigger.schedule
    ticks = itertools.islice(schedule.after(time.time()), _NEXT_TICKS) if schedule else []
    return {
        "name": trigger.name,
        "kind": trigger.kind,
        "agent": trigger.agent,
        "tenant": trigger.tenant,
        "schedule": schedule.cron if schedule else None,
        "timezone": schedule.zone.key if schedule else None,
        "missed": trigger.missed if schedule else None,
        "overlap": trigger.overlap if schedule else None,
        "next_ticks": [iso(tick) for tick in ticks],
        "webhook": trigger.webhook,
        "events": trigger.events,
        "last_tick": None if at is None else iso(at),
        "last_run": run_id,
    }
