"""Ends a call whose reply does not come, or does not stop, whichever transport carries it."""

import asyncio
from collections.abc import Awaitable
from typing import NamedTuple

from rondel.models.failure import ModelFailure
from rondel.models.wires.reader import Reader

# Progress is looked at this often in each span of patience. That costs less than a timer for every chunk.
_LOOKS = 8


class Watch(NamedTuple):
    output: int  # The request's output limit, in tokens.
    patience: float | None = None  # Seconds without progress. Keep-alives count once the model has begun.

    def over(self, reader: Reader, posting: Awaitable[None]) -> Awaitable[None]:
        reader.expect(self.output)
        return posting if self.patience is None else _until_silent(reader, posting, self.patience)


async def _until_silent(reader: Reader, posting: Awaitable[None], patience: float) -> None:
    loop = asyncio.get_running_loop()
    timeout = asyncio.timeout(None)
    timer: asyncio.TimerHandle

    def look(seen: int, since: float) -> None:
        nonlocal timer
        if reader.progress != seen:
            seen, since = reader.progress, loop.time()
        if loop.time() - since >= patience:
            timeout.reschedule(since)
        else:
            timer = loop.call_later(patience / _LOOKS, look, seen, since)

    timer = loop.call_later(patience / _LOOKS, look, 0, loop.time())
    try:
        async with timeout:
            await posting
    except TimeoutError:
        if not timeout.expired():
            raise
        if not reader.complete:
            raise ModelFailure(
                f"The model sent nothing for {patience:.3g} seconds, and the rest of the run's time was "
                "kept for a fallback. If it is only slow, raise budget.seconds."
            ) from None
    finally:
        timer.cancel()
