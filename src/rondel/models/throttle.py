"""How many calls one process has in flight to one model. A 429 halves the number, and replies raise it."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator

from rondel.common.turns import NOBODY, Person, Turns

_LONGEST_PAUSE = 60
_FORGOTTEN_SECONDS = 300


class Throttle:
    def __init__(self, most: int | None) -> None:
        self.era = 0  # Calls that were sent before the last cut say nothing about the new limit.
        self.answered_at = -math.inf
        self._most = most or math.inf
        self._learned = math.inf
        self._refused_at = self._paused_until = -math.inf
        self._taken = 0
        self._waiting: Turns[asyncio.Future[None]] = Turns()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def limit(self) -> float:
        if self._learned < math.inf and time.monotonic() - self._refused_at > _FORGOTTEN_SECONDS:
            self._learned = math.inf
        return min(self._most, self._learned)

    @property
    def paused_for(self) -> float:
        return max(0, self._paused_until - time.monotonic())

    @property
    def is_full(self) -> bool:
        return bool(self._waiting) or not self._has_free_place()

    def _has_free_place(self) -> bool:
        return self._taken + 1 <= self.limit and not self.paused_for

    def take(self) -> bool:
        """Takes a place if one is free. Whoever gets one must `leave`."""
        if self.is_full:
            return False
        self._taken += 1
        return True

    async def wait_for_place(self, who: Person) -> None:
        """Tenants take turns, and so do the users of each."""
        self._waiting.add(who, turn := asyncio.get_running_loop().create_future())
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            self._taken -= not turn.cancelled()  # The cancelled waiter may have just been given a place.
            self._waiting.discard(who, turn)
            self._admit()
            raise

    def leave(self, who: Person) -> None:
        self._taken -= 1
        self._waiting.to_the_back(who)
        self._admit()

    @contextlib.asynccontextmanager
    async def place(self, who: Person = NOBODY) -> AsyncIterator[None]:
        if not self.take():
            await self.wait_for_place(who)
        try:
            yield
        finally:
            self.leave(who)

    def refused(self, era: int, retry_after: float | None) -> None:
        self._refused_at = now = time.monotonic()
        self._paused_until = max(self._paused_until, now + min(retry_after or 0, _LONGEST_PAUSE))
        if era == self.era:
            self.era += 1
            self._learned = max(1, min(self.limit, self._taken) / 2)

    def answered(self) -> None:
        """One more place for each full round of replies."""
        self._learned += 1 / self._learned
        self.answered_at = time.monotonic()

    def _admit(self) -> None:
        while self._waiting and self._has_free_place():
            turn = self._waiting.pop()
            if not turn.cancelled():
                self._taken += 1
                turn.set_result(None)
        if self._timer:
            self._timer.cancel()
        if self._waiting and self._taken + 1 <= self.limit:
            self._timer = asyncio.get_running_loop().call_later(self.paused_for, self._admit)
