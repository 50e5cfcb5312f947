"""Connections that stay open: event streams, and requests that wait for a run."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any, TypeVar

from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from rondel.common import jsontext
from rondel.common.errors import RondelError
from rondel.server import shares
from rondel.server.answers import Problem
from rondel.server.api import Api, api_of
from rondel.server.auth.caller import Caller

T = TypeVar("T")

MEDIA_TYPE = "text/event-stream"

_RECHECK_SECONDS = 2
_SLICE = 65_536
_KEEP_ALIVE = b": keep-alive\n\n"
# Python's splitlines, and so some clients, take these for the end of a line. JSON leaves them as they are.
_LINE_BREAKS = {mark.encode(): b"\\u%04x" % ord(mark) for mark in "\x85\u2028\u2029"}


def frame(data: Any, id: int | None = None) -> bytes:
    text = jsontext.wire(data)
    for mark, escaped in () if text.isascii() else _LINE_BREAKS.items():
        text = text.replace(mark, escaped)
    return (b"" if id is None else b"id: %d\n" % id) + b"data: %s\n\n" % text


def make_room(request: Request, api: Api, caller: Caller) -> None:
    """Counts the request among the user's open streams until it ends. Raises a 429 if they have too many."""
    place = api.holding.one_more((caller.tenant, caller.user))
    most = api.settings.max_streams_per_user
    if caller.user and request.scope["rondel.until_end"].enter_context(place) >= most:
        raise Problem(429, f"You already have {most:,} streams or waiting requests open. Close one first.")


async def hold(
    request: Request, work: Awaitable[T], tick: Callable[[], Awaitable[None]] | None = None
) -> T | None:
    """Awaits `work` for as long as the client stays and its key holds.

    Gives None if the client left or the server is stopping, and raises a 401 once the key has lapsed.
    """
    api = await api_of(request)
    await shares.give_back(request.scope)
    working, leaving = asyncio.ensure_future(work), asyncio.ensure_future(_departure(request))
    tasks: list[asyncio.Future[Any]] = [working, leaving]
    pause = min(_RECHECK_SECONDS, api.settings.keep_alive_seconds)
    api.held.add(working)
    try:
        while not (await asyncio.wait(tasks, timeout=pause, return_when=asyncio.FIRST_COMPLETED))[0]:
            now, before = await api.identify(request), request.scope["rondel.caller"]
            if (now.role, now.tenant, now.user) != (before.role, before.tenant, before.user):
                raise Problem(401, "This login now stands for another caller. Send the request again.")
            if tick:
                await tick()
        if leaving.done() and not working.done():
            request.scope["rondel.left"] = True
        return working.result() if working.done() and not working.cancelled() else None
    except RondelError:
        return None  # The runtime has closed, or lost its database. The run is stored all the same.
    finally:
        api.held.discard(working)
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


class Stream(Response):
    """Server-sent events. A frame is made only when the client has room for it, so none pile up here."""

    media_type = MEDIA_TYPE

    def __init__(
        self,
        api: Api,
        frames: AsyncGenerator[bytes],
        *,
        headers: Mapping[str, str] | None = None,
        if_cut_short: bytes = b"",
    ) -> None:
        self.status_code, self.background = 200, None
        self.init_headers({"x-accel-buffering": "no", **(headers or {})})
        self._settings = api.settings
        self._frames, self._if_cut_short = frames, if_cut_short
        self._mid_frame = False
        self._turn = asyncio.Lock()
        self._wrote_at = time.monotonic()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        # A timeout is a client that has stopped reading. It can rejoin.
        with contextlib.suppress(TimeoutError, OSError):
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            whole = None
            with contextlib.suppress(Problem):
                whole = await hold(Request(scope, receive), self._pump(), self._keep_alive)
            await self._end(bool(whole))

    async def _end(self, is_whole: bool) -> None:
        if not self._mid_frame:
            await self._body(b"" if is_whole else self._if_cut_short, more=False)

    async def _pump(self) -> bool:
        async with contextlib.aclosing(self._frames):
            async for data in self._frames:
                await self._write(data)
        return True

    async def _keep_alive(self) -> None:
        if not self._turn.locked() and time.monotonic() - self._wrote_at >= self._settings.keep_alive_seconds:
            await self._write(_KEEP_ALIVE)

    async def _write(self, data: bytes) -> None:
        async with self._turn:
            self._mid_frame = True
            for start in range(0, len(data), _SLICE):
                await self._body(data[start : start + _SLICE], more=True)
            self._mid_frame, self._wrote_at = False, time.monotonic()

    async def _body(self, data: bytes, *, more: bool) -> None:
        async with asyncio.timeout(self._settings.stall_seconds):
            await self._send({"type": "http.response.body", "body": data, "more_body": more})


class Download(Stream):
    """A body of any size, made as fast as the client takes it."""

    def __init__(self, api: Api, pieces: AsyncGenerator[bytes], media_type: str = "application/json") -> None:
        self.media_type = media_type
        super().__init__(api, pieces)

    async def _keep_alive(self) -> None:
        """A comment line would be part of the body."""

    async def _end(self, is_whole: bool) -> None:
        # Otherwise the connection is dropped, so that no client takes a part for the whole.
        if is_whole:
            await self._body(b"", more=False)
