"""Calls the user's code. Whatever it does comes back as data."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from rondel.tools.threads import Threads


class Returned(NamedTuple):
    value: Any


class Raised(NamedTuple):
    error: BaseException


class TimedOut(NamedTuple):
    seconds: float


Ending = Returned | Raised | TimedOut


class Executor:
    def __init__(self) -> None:
        self.threads = Threads()
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, call: Callable[[], Any], timeout: float) -> asyncio.Future[Ending]:
        """The future is done within the time-out, even if the code ignores being cancelled."""
        loop = asyncio.get_running_loop()
        ending: asyncio.Future[Ending] = loop.create_future()
        task = loop.create_task(self._call(call, ending))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        timer = loop.call_later(timeout, _settle, ending, TimedOut(timeout))

        def stop(_: object) -> None:
            timer.cancel()
            task.cancel()

        ending.add_done_callback(stop)
        return ending

    async def close(self) -> None:
        """Gives cancelled tools a moment for their `finally` blocks."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)
        self.threads.close()

    async def _call(self, call: Callable[[], Any], ending: asyncio.Future[Ending]) -> None:
        try:
            value = call() if inspect.iscoroutinefunction(call) else await self.threads.run(call)
            if inspect.isawaitable(value):
                value = await value
        except GeneratorExit:
            raise
        # A tool that calls sys.exit, or lets a CancelledError of its own escape, has failed like any other.
        except BaseException as error:
            _settle(ending, Raised(error))
        else:
            _settle(ending, Returned(value))


def _settle(ending: asyncio.Future[Ending], how: Ending) -> None:
    if not ending.done():
        ending.set_result(how)
