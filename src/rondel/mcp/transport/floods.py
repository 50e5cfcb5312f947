"""Keeps a server that sends without end from using up our CPU or memory.

Each connection is read only as fast as its share of CPU time allows. What is not read stays in the server's
pipe or socket, so it is the server that is held up.
"""

import asyncio
import contextlib
import time
import weakref
from collections.abc import AsyncIterator, Callable
from typing import Any, Self

from mcp import types
from mcp.shared.message import SessionMessage

from rondel.common import jsontext
from rondel.mcp import limits

_SHARE = 0.1  # Of one core, for all the connections that are over their allowance together.
_BURST_SECONDS = 0.5
_LONGEST_REST = 10.0
# Roughly the CPU seconds that each of these costs us.
BYTE, CHUNK, LINE, MESSAGE, STREAM = 1e-8, 1e-4, 2e-5, 5e-4, 1e-2

# Logs and progress, which nothing here reads, are left out with whatever else a server makes up.
_HEEDED = (
    "notifications/tools/list_changed",
    "notifications/cancelled",
    "notifications/subscriptions/acknowledged",
)
_ID_CHARS = 1_000

_resting: "weakref.WeakSet[ReadAllowance]" = weakref.WeakSet()


class ReadAllowance:
    """One connection's allowance of our CPU time."""

    def __init__(self) -> None:
        self._credit, self._at = _BURST_SECONDS, time.monotonic()

    def expect_answer(self) -> None:
        """Adds the cost of one answer to the allowance, since an answer that we asked for is no flood."""
        self._credit += MESSAGE + 2 * CHUNK + 4 * LINE

    def spend(self, seconds: float) -> float:
        """Charges CPU seconds to the allowance, and says how long to leave the connection unread."""
        now = time.monotonic()
        share = _SHARE / max(1, len(_resting))
        self._credit = min(_BURST_SECONDS, self._credit + (now - self._at) * share) - seconds
        self._at = now
        if self._credit >= 0:
            _resting.discard(self)
            return 0
        _resting.add(self)
        return min(_LONGEST_REST, -self._credit / share)

    async def rest_after(self, seconds: float) -> None:
        await asyncio.sleep(self.spend(seconds))

    def close(self) -> None:
        _resting.discard(self)


def is_heeded(message: object) -> bool:
    return not isinstance(message, types.JSONRPCNotification) or message.method in _HEEDED


@contextlib.asynccontextmanager
async def bounded(transport: Any, pace: ReadAllowance) -> AsyncIterator[Any]:
    """Paces a transport's messages.

    The SDK would start a task for each, however many are still unfinished.
    """
    with contextlib.closing(pace):
        async with transport as (reader, writer):
            outgoing = _Outgoing(writer)
            yield _Incoming(reader, pace, lambda: outgoing.replies), outgoing


class _Stream:
    def __init__(self, inner: Any) -> None:
        self._inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._inner.aclose()


class _Outgoing(_Stream):
    replies = 0  # Those that the server has not taken yet.

    async def send(self, item: SessionMessage) -> None:
        is_reply = isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError)
        self.replies += is_reply
        try:
            await self._inner.send(item)
        finally:
            self.replies -= is_reply


class _Incoming(_Stream):
    def __init__(self, inner: Any, pace: ReadAllowance, unsent_replies: Callable[[], int]) -> None:
        super().__init__(inner)
        self._pace, self._unsent_replies = pace, unsent_replies

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage:
        async for item in self._inner:
            if isinstance(item, SessionMessage) and is_heeded(item.message):
                await self._pace.rest_after(MESSAGE)
                if not isinstance(item.message, types.JSONRPCRequest) or self._admits(item.message):
                    return item
        raise StopAsyncIteration

    def _admits(self, request: types.JSONRPCRequest) -> bool:
        if len(jsontext.dumps(request.params)) > limits.QUESTION_CHARS:
            request.params = None  # The SDK then answers that the request is not valid.
        is_small = len(f"{request.id}{request.method}") <= _ID_CHARS
        return is_small and self._unsent_replies() < limits.UNSENT_REPLIES
