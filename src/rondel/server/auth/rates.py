"""Counts for the limits on callers."""

import contextlib
import math
import time
from collections import Counter, OrderedDict
from collections.abc import Awaitable, Callable, Hashable, Iterator

from rondel.server.answers import Problem

_MINUTE = 60


class Limiter:
    """The fleet's count where it keeps one, and otherwise this process's."""

    def __init__(self, count: Callable[[Hashable, int], Awaitable[float | None]]) -> None:
        self._count = count
        self._own = Rates()

    async def take(self, who: Hashable, per_minute: int) -> None:
        if (wait := await self._count(who, per_minute)) is None:
            self._own.take(who, per_minute)
        elif wait:
            raise _too_many(per_minute, wait)


def _too_many(per_minute: int, wait: float) -> Problem:
    return Problem(
        429,
        f"The limit is {per_minute:,} requests a minute. Try again in {math.ceil(wait)} s.",
        headers={"Retry-After": str(math.ceil(wait))},
    )


class Rates:
    """A token bucket for each caller. It holds a minute's requests, and fills evenly."""

    def __init__(self) -> None:
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def take(self, who: Hashable, per_minute: int) -> None:
        now = time.monotonic()
        # A bucket that has been left alone for a minute is full, which is the same as none.
        while self._buckets and now - next(iter(self._buckets.values()))[1] > _MINUTE:
            self._buckets.popitem(last=False)
        tokens, then = self._buckets.pop(who, (per_minute, now))
        tokens = min(per_minute, tokens + (now - then) * per_minute / _MINUTE)
        self._buckets[who] = tokens - (tokens >= 1), now
        if tokens < 1:
            raise _too_many(per_minute, (1 - tokens) * _MINUTE / per_minute)


class UnderWay:
    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()

    @contextlib.contextmanager
    def one_more(self, whose: Hashable) -> Iterator[int]:
        """Gives how many others of theirs there are."""
        self._counts[whose] += 1
        try:
            yield self._counts[whose] - 1
        finally:
            self._counts[whose] -= 1
            if not self._counts[whose]:
                del self._counts[whose]
