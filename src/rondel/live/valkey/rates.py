"""Counts requests for the whole fleet."""

import time

from limits import RateLimitItemPerMinute
from limits.aio.storage import RedisStorage
from limits.aio.strategies import MovingWindowRateLimiter

from rondel.live.valkey.connection import Valkey


class FleetRates:
    def __init__(self, server: Valkey) -> None:
        self._server = server
        pool = server.client.connection_pool
        storage = RedisStorage("async+valkey://", key_prefix="rondel", connection_pool=pool)
        self._limiter = MovingWindowRateLimiter(storage)

    async def take(self, who: object, per_minute: int) -> float | None:
        """0, or the seconds until there is room for this request. None if Valkey cannot say."""
        limit, name = RateLimitItemPerMinute(per_minute), self._server.name("rate", who)

        async def hit() -> float:
            if await self._limiter.hit(limit, name):
                return 0
            return max(1, (await self._limiter.get_window_stats(limit, name)).reset_time - time.time())

        return await self._server.ask(hit)
