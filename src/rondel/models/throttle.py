"""How many calls one process has in flight to one model. A 429 halves the number, and replies raise it."""

import asyncio
import contextlib
import math
import time
from collections.abc import AsyncIterator
from typing import Protocol

from rondel.common.sharing.fair_queue import NOBODY, FairQueue, Person

_LONGEST_PAUSE = 60
FORGOTTEN_SECONDS = 300
_ASKING_SECONDS = 0.05
# With no limit, a late answer means a busy machine. To give up on it would cost the run another write.
_UNLIMITED_SECONDS = 0.5


class FleetPlaces(Protocol):
    """Holds all workers together to the same limits. It calls the throttle's `let_in` as places come free."""

    share: float  # How many places each worker that uses the model can expect.

    def changed(self) -> None: ...

    def answered(self) -> None: ...

    def refused(self, pause: float, *, cut: bool) -> None: ...


class Throttle:
    def __init__(self, most: int | None) -> None:
        self.era = 0  # Calls that were sent before the last cut say nothing about the new limit.
        self.answered_at = -math.inf
        self.taken = 0
        self.fleet: FleetPlaces | None = None
        self._most = most or math.inf
        self._learned = math.inf
        self._refused_at = self._paused_until = -math.inf
        self._waiting: FairQueue[asyncio.Future[None]] = FairQueue()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def limit(self) -> float:
        if self._learned < math.inf and time.monotonic() - self._refused_at > FORGOTTEN_SECONDS:
            self._learned = math.inf
        return min(self._most, self._learned)

    @property
    def share(self) -> float:
        """The places that this process can expect."""
        return min(self.limit, self.fleet.share) if self.fleet else self.limit

    @property
    def wanted(self) -> int:
        """How many waiting calls this process would let in, if only its own limit counted."""
        return 0 if self.paused_for else int(max(0, min(len(self._waiting), self.limit - self.taken)))

    @property
    def paused_for(self) -> float:
        return max(0, self._paused_until - time.monotonic())

    @property
    def is_full(self) -> bool:
        return bool(self._waiting) or not self._has_free_place()

    def _has_free_place(self) -> bool:
        return self.taken + 1 <= self.limit and not self.paused_for

    async def take(self, who: Person) -> bool:
        """Takes a place if one is free. Whoever gets one must `leave`."""
        if not self.fleet:
            self.taken += (is_free := not self.is_full)
            return is_free
        is_unlimited = self.share == math.inf and not self.paused_for
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_UNLIMITED_SECONDS if is_unlimited else _ASKING_SECONDS):
                await self.wait_for_place(who)
            return True
        return False

    async def wait_for_place(self, who: Person) -> None:
        """Tenants take turns, and so do the users of each."""
        self._waiting.add(who, turn := asyncio.get_running_loop().create_future())
        self._admit()
        try:
            await turn
        except asyncio.CancelledError:
            self.taken -= not turn.cancelled()  # The cancelled waiter may have just been given a place.
            self._waiting.discard(who, turn)
            self._admit()
            raise

    def leave(self, who: Person) -> None:
        self.taken -= 1
        self._waiting.to_the_back(who)
        self._admit()

    @contextlib.asynccontextmanager
    async def place(self, who: Person = NOBODY) -> AsyncIterator[None]:
        if not await self.take(who):
            await self.wait_for_place(who)
        try:
            yield
        finally:
            self.leave(who)

    def refused(self, era: int, retry_after: float | None) -> None:
        self._refused_at = time.monotonic()
        self.pause(pause := min(retry_after or 0, _LONGEST_PAUSE))
        if self.fleet:
            self.fleet.refused(pause, cut=era == self.era)
        if era == self.era:
            self.era += 1
            self._learned = max(1, min(self.limit, self.taken) / 2)

    def pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, time.monotonic() + seconds)

    def answered(self) -> None:
        """Raises the limit by one place for each full round of replies."""
        self._learned += 1 / self._learned
        self.answered_at = time.monotonic()
        if self.fleet:
            self.fleet.answered()

    def _admit(self) -> None:
        if self.fleet:
            self.fleet.changed()
        elif self._waiting or self._timer:
            self.let_in(math.inf)

    def let_in(self, most: float) -> int:
        """Gives free places to at most `most` waiting calls, and says how many got one."""
        before = self.taken
        while self._waiting and self.taken - before < most and self._has_free_place():
            turn = self._waiting.pop()
            if not turn.cancelled():
                self.taken += 1
                turn.set_result(None)
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if self._waiting and self.taken + 1 <= self.limit:
            pause = max(self.paused_for, _ASKING_SECONDS) if self.fleet else self.paused_for
            self._timer = asyncio.get_running_loop().call_later(pause, self._admit)
        return self.taken - before
