"""Lets a request that takes several transactions be written once, for a runtime and for a `Client`."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Protocol, TypeVar

from rondel.store.transaction import Transaction

T = TypeVar("T")


class Transactions(Protocol):
    """A runtime's `Database`, or `Blocking`. The work is given a transaction, and then the arguments."""

    def read(self, work: Callable[..., T], /, *arguments: Any) -> Awaitable[T]: ...

    def write(self, work: Callable[..., T], /, *arguments: Any) -> Awaitable[T]: ...


class Transact(Protocol):
    def __call__(self, work: Callable[[Transaction], T], *, write: bool) -> T: ...


class Blocking:
    """Does each transaction in place. A coroutine that awaits nothing else needs no event loop."""

    def __init__(self, transact: Transact) -> None:
        self._transact = transact

    async def read(self, work: Callable[..., T], /, *arguments: Any) -> T:
        return self._transact(lambda tx: work(tx, *arguments), write=False)

    async def write(self, work: Callable[..., T], /, *arguments: Any) -> T:
        return self._transact(lambda tx: work(tx, *arguments), write=True)


def finish(request: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that awaits only `Blocking`."""
    try:
        request.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    raise AssertionError("A blocking request waited for an event loop.")
