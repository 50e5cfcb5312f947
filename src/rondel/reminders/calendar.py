"""One runtime's view of the reminders: it fires those of its own agents."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from zoneinfo import ZoneInfo

from rondel.reminders import firing
from rondel.store.database import Database

# A sleep does not notice that the clock was set, or that the machine was suspended.
_LONGEST_SLEEP = 30.0


class Calendar:
    def __init__(
        self, db: Database, agents: Sequence[str], zone: ZoneInfo | None, wake: Callable[[], None]
    ) -> None:
        """`zone` is for a person whose profile names none. `wake` tells the worker that a run was stored."""
        self.db, self.zone = db, zone
        self._agents, self._wake = agents, wake
        self._changed = asyncio.Event()
        self._due_in: float | None = None

    def changed(self) -> None:
        """A reminder may have been added, by this process or another."""
        self._changed.set()

    async def fire(self, id: str) -> bool:
        try:
            return await self.db.write(firing.fire, id, self.zone)
        finally:
            self._wake()

    async def keep_up(self, id: str) -> float | None:
        """Fires the reminder if it is due, and says in how many seconds it is due again."""
        await self.fire(id)
        return await self.db.read(firing.due_in, id)

    async def fire_due(self) -> int:
        """Says how many runs it started."""
        self._changed.clear()
        started = 0
        while (soonest := await self.db.read(firing.soonest, self._agents)) and soonest[1] <= 0:
            started += await self.fire(soonest[0])
        self._due_in = soonest[1] if soonest else None
        return started

    async def sleep(self) -> None:
        """Until the next is due, or may have changed."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._due_in and min(self._due_in, _LONGEST_SLEEP)):
                await self._changed.wait()
