"""Fires a cron trigger's ticks. Any number of processes may try: a tick and its run are one write."""

import asyncio
import logging
import math
import time
from collections.abc import Callable

from rondel.common.clock import iso
from rondel.common.errors import ConfigError
from rondel.common.ids import digest
from rondel.common.times.cron import Schedule
from rondel.store.database import Database
from rondel.store.journals import runs
from rondel.store.transaction import Transaction, escape
from rondel.triggers import firings
from rondel.triggers.firings import Firing
from rondel.triggers.settings import Trigger

log = logging.getLogger("rondel")

MOST_MISSED = 100
# A sleep does not notice that the clock was set, or that the machine was suspended.
_LONGEST_SLEEP = 30.0
_OVERLAP_POLL_SECONDS = 0.25
# A record that is further ahead than this was written by a wrong clock, and must not silence the trigger.
_CLOCK_ERROR_SECONDS = 3600
_ROW = "tenant = ? AND agent = ? AND source = ?"


class Cron:
    def __init__(
        self, db: Database, trigger: Trigger, schedule: Schedule, wake: Callable[[], None], stamp: str
    ) -> None:
        self._db = db
        self._trigger = trigger
        self._schedule = schedule
        self._wake = wake
        self._stamp = stamp
        self._row = (escape(trigger.tenant), trigger.agent, trigger.source)
        self._registered = False
        self._look_at = 0.0

    @property
    def name(self) -> str:
        return f"cron {self._row} {self._schedule}"

    async def keep_up(self) -> float | None:
        """Fires what is due, and says in how many seconds to do so again."""
        await self.fire_due(time.time())
        return None if math.isinf(self._look_at) else max(self._look_at - time.time(), 0)

    async def sleep(self) -> None:
        await asyncio.sleep(min(self._look_at - time.time(), _LONGEST_SLEEP))

    async def fire_due(self, now: float) -> int:
        """Says how many runs it started."""
        settled, held = await self._db.read(self._look)
        if not self._registered or settled is None or settled > now + _CLOCK_ERROR_SECONDS:
            settled = await self._db.write(self._register, now)
            self._registered = True
        following = next(self._schedule.after(settled), float("inf"))
        if following > now or held:
            self._look_at = following if following > now else now + _OVERLAP_POLL_SECONDS
            return 0
        self._look_at = now
        chosen, until = await asyncio.to_thread(self._choose, settled, now)
        try:
            started, notes = await self._db.write(self._fire, chosen, until)
        finally:
            self._wake()
        for note in notes:
            log.warning("The trigger %s %s", self._trigger.name, note)
        return started

    def _look(self, tx: Transaction) -> tuple[float | None, bool]:
        rows = tx.execute(f"SELECT settled FROM schedules WHERE {_ROW}", self._row)
        return rows[0][0] if rows else None, self._trigger.overlap == "wait" and self._busy(tx)

    def _register(self, tx: Transaction, now: float) -> float:
        """Stores the schedule. A new or changed one starts from now, since it cannot have missed any tick."""
        [(settled,)] = tx.execute(
            "INSERT INTO schedules (tenant, agent, source, schedule, settled) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT (tenant, agent, source) DO UPDATE SET schedule = excluded.schedule, settled = CASE "
            "WHEN schedules.schedule = excluded.schedule AND schedules.settled <= ? THEN schedules.settled "
            "ELSE excluded.settled END RETURNING settled",
            (*self._row, str(self._schedule), now, now + _CLOCK_ERROR_SECONDS),
        )
        return float(settled)

    def _choose(self, settled: float, now: float) -> tuple[list[Firing], float]:
        """The ticks to fire, and how far that settles the schedule."""
        trigger = self._trigger
        due = self._schedule.last(MOST_MISSED, settled, now)
        on_time = [tick for tick in due if now - tick <= trigger.grace_seconds]
        ticks = {"all": due, "latest": on_time or due[-1:], "skip": on_time}[trigger.missed]
        if trigger.overlap == "wait":
            ticks = ticks[:1]
        return [self._firing(tick) for tick in ticks], (ticks or due or [now])[-1]

    def _firing(self, tick: float) -> Firing:
        key = digest(self._trigger.agent, tick)
        try:
            return Firing(key, tick, self._trigger.message({"tick": self._schedule.local(tick)}))
        except ConfigError as error:
            return Firing(key, tick, error)

    def _fire(self, tx: Transaction, chosen: list[Firing], until: float) -> tuple[int, list[str]]:
        rows = tx.lock(f"SELECT settled FROM schedules WHERE {_ROW}", self._row)
        # Another process may have got here first.
        if not rows or rows[0][0] >= until or (self._trigger.overlap == "wait" and self._busy(tx)):
            return 0, []
        settled, started, notes = rows[0][0], 0, []
        chosen = [firing for firing in chosen if firing.at > settled]
        first = next(self._schedule.after(settled), until)
        if not chosen or chosen[0].at > first:
            notes.append(f"missed ticks from {iso(first)} on (missed = {self._trigger.missed!r}).")
        for firing in chosen:
            tick = iso(firing.at)
            if self._trigger.overlap == "skip" and self._busy(tx):
                notes.append(f"skipped the tick of {tick}, because its last run has not ended.")
                continue
            fired = firings.fire(tx, self._trigger, firing, self._stamp)
            started += fired.outcome == "started"
            if fired.error:
                notes.append(f"could not start a run for {tick}. {fired.error}")
        tx.execute(f"UPDATE schedules SET settled = ? WHERE {_ROW}", (until, *self._row))
        return started, notes

    def _busy(self, tx: Transaction) -> bool:
        """Whether its last run is still at work.

        One that waits for a person is not, or it could block ticks for days.
        """
        _, run_id = firings.latest(tx, self._trigger)
        return runs.is_at_work(tx, run_id)
