"""Token buckets, kept in this process."""

import time
from collections import OrderedDict
from collections.abc import Hashable

_MINUTE = 60


class Buckets:
    """One for each caller. It holds a minute's requests, and fills evenly."""

    def __init__(self) -> None:
        self._buckets: OrderedDict[Hashable, tuple[float, float]] = OrderedDict()

    def take(self, who: Hashable, per_minute: int) -> float:
        """0 if there was a token, and otherwise the seconds until there is one."""
        now = time.monotonic()
        # A bucket that has been left alone for a minute is full, which is the same as none.
        while self._buckets and now - next(iter(self._buckets.values()))[1] > _MINUTE:
            self._buckets.popitem(last=False)
        tokens, then = self._buckets.pop(who, (per_minute, now))
        tokens = min(per_minute, tokens + (now - then) * per_minute / _MINUTE)
        self._buckets[who] = tokens - (tokens >= 1), now
        return max(0, (1 - tokens) * _MINUTE / per_minute)
