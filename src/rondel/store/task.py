"""A transaction that waits for its turn, and the way back to its caller."""

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from rondel.store.transaction import Transaction

CLOSED = "The database is closed. Use the runtime inside its `async with` block."


class Task(NamedTuple):
    work: Callable[[Transaction], Any]
    future: asyncio.Future[Any] | concurrent.futures.Future[Any]
    order: Hashable = None  # The conversation that it writes to, if any.
    call: tuple[object, ...] = ()  # The function and its arguments, by which a retry is known.
    given_at: float = float("inf")  # By the monotonic clock.


Outcome = tuple[Task, Any, Exception | None]


def deliver(outcomes: list[Outcome]) -> None:
    """Wakes each event loop once for the whole batch."""
    by_loop: dict[asyncio.AbstractEventLoop, list[Outcome]] = {}
    for outcome in outcomes:
        if isinstance(future := outcome[0].future, asyncio.Future):
            by_loop.setdefault(future.get_loop(), []).append(outcome)
        else:
            _resolve([outcome])
    for loop, theirs in by_loop.items():
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_resolve, theirs)


def _resolve(outcomes: list[Outcome]) -> None:
    for task, value, error in outcomes:
        if task.future.cancelled():
            continue
        if error is None:
            task.future.set_result(value)
        else:
            task.future.set_exception(error)
