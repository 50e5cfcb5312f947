"""Ctrl-C and SIGTERM, as something to wait for."""

import asyncio
import contextlib
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Awaitable
from typing import Any, Self, TypeVar

from rondel.cli import stop_watcher
from rondel.common.threads import from_thread
from rondel.runtime import Runtime
from rondel.service.base import parts_of

log = logging.getLogger("rondel")

T = TypeVar("T")

_PAST_THE_DRAIN = 4.25  # With the time to say so, the process is gone five seconds after its drain.
_LOG_SECONDS = 0.2
_UNTIL_THE_KILL = 0.5


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        self.number = number
        self.by_a_person = number == signal.SIGINT


class Signals:
    """Lets a command wait for Ctrl-C or SIGTERM.

    A second signal, before the first has been dealt with, ends the process at once. So does a stop that is
    not over `seconds` after SIGTERM, whatever holds it up.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def __enter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._number: int | None = None
        self._came = asyncio.Event()
        self._before = {
            number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)
        }
        # Python's handlers wait for the main thread, which a tool may have blocked. This pipe does not.
        watcher = subprocess.Popen(
            [
                sys.executable,
                "-IS",
                stop_watcher.__file__,
                str(os.getpid()),
                str(self._seconds + _UNTIL_THE_KILL),
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # Ctrl-C is not for it.
        )
        assert watcher.stdin
        self._wakeup_pipe = watcher.stdin
        os.set_blocking(self._wakeup_pipe.fileno(), False)
        self._wakeup_before = signal.set_wakeup_fd(self._wakeup_pipe.fileno(), warn_on_full_buffer=False)
        threading.Thread(
            target=_enforce, args=(watcher, self._seconds), name="rondel-stop", daemon=True
        ).start()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(self._wakeup_before)
        self._wakeup_pipe.close()

    def _handle(self, number: int, _: object) -> None:
        if self._number is not None:
            os._exit(128 + number)
        self._number = number
        from_thread(self._loop, self._came.set)

    def dealt_with(self) -> None:
        self._number = None
        self._came.clear()

    async def race(self, *work: Awaitable[T]) -> T:
        """The result of the work that ends first. Raises Interrupted if a signal comes before that."""
        working = [asyncio.ensure_future(one) for one in work]
        tasks: list[asyncio.Future[Any]] = [*working, asyncio.ensure_future(self._came.wait())]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            ended = [one for one in working if one.done()]
            if not ended and self._number is not None:
                raise Interrupted(self._number)
            return ended[0].result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


def _mask_sigterm(how: int) -> None:
    signal.pthread_sigmask(how, [signal.SIGTERM])


def _in_a_fork() -> None:
    """Detaches a tool's forked child from the pipe, or a SIGTERM for the child would end its parent."""
    signal.set_wakeup_fd(-1)
    _mask_sigterm(signal.SIG_UNBLOCK)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _mask_sigterm(signal.SIG_BLOCK),
        after_in_parent=lambda: _mask_sigterm(signal.SIG_UNBLOCK),
        after_in_child=_in_a_fork,
    )


def _enforce(watcher: subprocess.Popen[bytes], seconds: float) -> None:
    assert watcher.stdout
    with watcher.stdout as news:
        if not news.read(1):
            watcher.wait()
            return
    time.sleep(seconds)
    # Standard error may be the very thing that is stuck.
    words = "The stop took too long, and was cut short. Another worker will take over this one's runs."
    threading.Thread(target=log.error, args=[words], daemon=True).start()
    time.sleep(_LOG_SECONDS)  # The server's log is written by yet another thread.
    os._exit(128 + signal.SIGTERM)


@contextlib.asynccontextmanager
async def interruptible(runtime: Runtime) -> AsyncIterator[Signals]:
    """Opens a runtime. Until it is open nothing is in flight, so a signal may simply end the process."""
    with contextlib.ExitStack() as until_closed:
        async with runtime:
            yield until_closed.enter_context(Signals(parts_of(runtime).work.drain_seconds + _PAST_THE_DRAIN))
