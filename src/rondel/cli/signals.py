"""Ctrl-C and SIGTERM, as something to wait for."""

import asyncio
import contextlib
import os
import signal
from collections.abc import AsyncIterator, Awaitable
from typing import Any, Self, TypeVar

from rondel.common.threads import from_thread
from rondel.runtime import Runtime

T = TypeVar("T")


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        self.number = number
        self.by_a_person = number == signal.SIGINT


class Signals:
    """A second signal, before the first has been dealt with, ends the process at once."""

    def __enter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._number: int | None = None
        self._came = asyncio.Event()
        self._before = {
            number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)
        }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _handle(self, number: int, _: object) -> None:
        if self._number is not None:
            os._exit(128 + number)
        self._number = number
        from_thread(self._loop, self._came.set)

    def dealt_with(self) -> None:
        self._number = None
        self._came.clear()

    async def race(self, work: Awaitable[T]) -> T:
        """Raises Interrupted, and cancels the work, if a signal comes first."""
        working = asyncio.ensure_future(work)
        tasks: list[asyncio.Future[Any]] = [working, asyncio.ensure_future(self._came.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if not working.done() and self._number is not None:
                raise Interrupted(self._number)
            return working.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


@contextlib.asynccontextmanager
async def interruptible(runtime: Runtime) -> AsyncIterator[Signals]:
    """Opens a runtime. Until it is open nothing is in flight, so a signal may simply end the process."""
    with contextlib.ExitStack() as until_closed:
        async with runtime:
            yield until_closed.enter_context(Signals())
