"""Counts for the limits on callers."""

import contextlib
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator

from rondel.common.sharing.buckets import Buckets
from rondel.server.answers import Problem


class Limiter:
    """Limits requests by the fleet's count where it keeps one, and otherwise by this process's."""

    def __init__(self, count: Callable[[Hashable, int], Awaitable[float | None]]) -> None:
        self._count = count
        self._own = Buckets()

    async def take(self, who: Hashable, per_minute: int) -> None:
        if (wait := await self._count(who, per_minute)) is None:
            wait = self._own.take(who, per_minute)
        if wait:
            raise _too_many(per_minute, wait)


def _too_many(per_minute: int, wait: float) -> Problem:
    return Problem(
        429,
        f"The limit is {per_minute:,} requests a minute. Try again in {math.ceil(wait)} s.",
        headers={"Retry-After": str(math.ceil(wait))},
    )


class UnderWay:
    def __init__(self) -> None:
        self._counts: Counter[Hashable] = Counter()

    @contextlib.contextmanager
    def one_more(self, whose: Hashable) -> Iterator[int]:
        """Counts one more of this owner's meanwhile, and gives the number of their others."""
        self._counts[whose] += 1
        try:
            yield self._counts[whose] - 1
        finally:
            self._counts[whose] -= 1
            if not self._counts[whose]:
                del self._counts[whose]
