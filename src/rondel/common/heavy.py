"""Runs work whose size a caller chooses, such as guarding a long text, in threads.

It stays off the event loop, and each caller has a bounded share of the threads, so that nobody can slow the
others down.
"""

import asyncio
import contextlib
import contextvars
import sys
import threading
import weakref
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

# Python runs one thread at a time, so more would only take more of its time from the event loop.
_THREADS = 3
# Text that is dense with numbers takes a few microseconds a character, and more would hold up other runs.
SHORT_CHARS = 1_000
# A thread that wants the interpreter waits this long for a busy one. One turn waits hundreds of times, and
# Python's own 5 ms would add up to seconds.
_SWITCH_SECONDS = 0.0001


class Places:
    """A semaphore for each owner, which is dropped when nobody holds it or waits for it."""

    def __init__(self) -> None:
        self._lines: dict[Hashable, asyncio.Semaphore] = {}
        self._present: Counter[Hashable] = Counter()

    @contextlib.asynccontextmanager
    async def one_of(self, most: int, whose: Hashable) -> AsyncIterator[None]:
        line = self._lines.setdefault(whose, asyncio.Semaphore(most))
        self._present[whose] += 1
        try:
            async with line:
                yield
        finally:
            self._present[whose] -= 1
            if not self._present[whose]:
                del self._present[whose], self._lines[whose]


class _QuickSwitching:
    """Shortens Python's switch interval for as long as any heavy work is under way in the process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._count = 0
        self._usual = 0.0

    def __enter__(self) -> None:
        with self._lock:
            self._count += 1
            if self._count == 1:
                self._usual = sys.getswitchinterval()
                sys.setswitchinterval(min(self._usual, _SWITCH_SECONDS))

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._count -= 1
            if not self._count:
                sys.setswitchinterval(self._usual)


class _Mark:
    is_open = True  # A task that heavy work has started keeps its mark, and may outlive it.


_mark: contextvars.ContextVar[_Mark | None] = contextvars.ContextVar("heavy", default=None)
_quick_switching = _QuickSwitching()
_places_by_loop: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, Places] = weakref.WeakKeyDictionary()
_running: set[asyncio.Task[Any]] = set()


def is_under_way() -> bool:
    """Whether the current task is doing heavy work. The database then reads on connections kept for that."""
    return bool((mark := _mark.get()) and mark.is_open)


@contextlib.contextmanager
def under_way() -> Iterator[None]:
    """Marks the current task as doing heavy work."""
    if is_under_way():
        yield
        return
    _mark.set(mark := _Mark())
    try:
        with _quick_switching:
            yield
    finally:
        mark.is_open = False


async def if_under_way(whose: Hashable, work: Callable[[], T]) -> T:
    """Runs `work` in a thread only if the task is doing heavy work. For what is usually quick."""
    return await run(whose, work) if is_under_way() else work()


async def if_long(whose: Hashable, text: str, work: Callable[[], T]) -> T:
    """For work on a text. On a short one it takes less time than handing it to a thread would."""
    return await run(whose, work) if len(text) > SHORT_CHARS else work()


async def run(whose: Hashable, work: Callable[[], T]) -> T:
    """Runs `work` in a thread. An owner's pieces of work run one at a time, and owners take turns."""
    places = _places_by_loop.setdefault(asyncio.get_running_loop(), Places())
    has_begun = False

    async def in_turn() -> T:
        nonlocal has_begun
        async with places.one_of(1, ("owner", whose)), places.one_of(_THREADS, "threads"):
            has_begun = True
            with _quick_switching:
                return await asyncio.to_thread(work)

    _running.add(task := asyncio.create_task(in_turn()))
    task.add_done_callback(_running.discard)
    try:
        return await asyncio.shield(task)
    finally:
        # A thread cannot be stopped, so work that has begun keeps its place even if its caller has left.
        if not has_begun:
            task.cancel()
