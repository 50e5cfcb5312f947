"""Threads for blocking code that may never return."""

import asyncio
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 30


def from_thread(loop: asyncio.AbstractEventLoop, callback: Callable[[], None]) -> None:
    with contextlib.suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(callback)


class Threads:
    """A pool in which no job waits for another.

    The standard pool has a fixed width, which stuck tools would use up, and holds the process open until
    they return.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._closed = False

    async def run(self, function: Callable[[], T]) -> T:
        """Cancelling this stops the wait, not the function."""
        loop = asyncio.get_running_loop()
        future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()
        variables = contextvars.copy_context()

        def job() -> None:
            try:
                outcome: tuple[Any, BaseException | None] = variables.run(function), None
            except BaseException as error:
                outcome = None, error
            from_thread(loop, lambda: None if future.done() else future.set_result(outcome))

        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="rondel-tool", daemon=True).start()
        self._jobs.put(job)
        value, error = await future
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]

    def close(self) -> None:
        self._closed = True
        while self._idle.acquire(blocking=False):
            self._jobs.put(None)

    def _serve(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=_IDLE_SECONDS)
            except queue.Empty:
                # With no idle place left to take, a job is already on its way to this thread.
                if self._idle.acquire(blocking=False):
                    return
                continue
            if job is None:
                return
            job()
            if self._closed:
                return
            self._idle.release()


def run_blocking(main: Callable[[], Coroutine[Any, Any, T]]) -> T:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        # A notebook's loop is already running on this thread.
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(contextvars.copy_context().run, lambda: asyncio.run(main())).result()
    return asyncio.run(main())
