"""Slow work that a search starts and can do without: fetching a model, or embedding what is stored."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable, Coroutine, Hashable
from typing import Any

from rondel.tools.results import describe_error

log = logging.getLogger("rondel")

# Is told what a search had to do without. Whoever gives one is in a hurry, as a turn is.
Degraded = Callable[[str], object]

_PATIENCE_SECONDS = 10
_RETRY_SECONDS = 60


class Chores:
    def __init__(self) -> None:
        self._running: dict[Hashable, tuple[asyncio.Task[object], float]] = {}
        self._failed: dict[Hashable, tuple[str, float]] = {}

    async def done(
        self,
        key: Hashable,
        what: str,
        work: Callable[[], Coroutine[Any, Any, object]],
        degraded: Degraded | None,
    ) -> bool:
        """Starts the work unless it is under way, and waits. With `degraded`, only for its first seconds."""
        self._failed = {key: one for key, one in self._failed.items() if one[1] > time.monotonic()}
        if key not in self._failed:
            if key not in self._running:
                self._running[key] = asyncio.create_task(work()), time.monotonic() + _PATIENCE_SECONDS
                self._running[key][0].add_done_callback(functools.partial(self._ended, key, what))
            task, until = self._running[key]
            await asyncio.wait([task], timeout=max(0, until - time.monotonic()) if degraded else None)
            if task.done() and not task.cancelled() and not task.exception():
                return True
        if degraded:
            degraded(self._failed[key][0] if key in self._failed else f"{what} is still under way.")
        return False

    def _ended(self, key: Hashable, what: str, task: asyncio.Task[object]) -> None:
        del self._running[key]
        if not task.cancelled() and isinstance(error := task.exception(), Exception):
            problem = f"{what} failed. {describe_error(error)}"
            self._failed[key] = problem, time.monotonic() + _RETRY_SECONDS
            log.warning("%s Searches go on without it.", problem)

    async def close(self) -> None:
        tasks = [task for task, _ in self._running.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
