"""The same tools over standard input and output. Each call is made a request, so the same rules hold."""

import asyncio
import contextlib
import io
import os
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, TextIO, cast
from urllib.parse import urlencode, urlsplit

import anyio
from fastapi import FastAPI, Request
from mcp.server.stdio import stdio_server
from starlette.types import Message

from rondel.common.threads import Threads
from rondel.server.app import build
from rondel.server.auth.caller import Caller
from rondel.server.mcp import calls, tools
from rondel.service.runtime import Service
from rondel.settings.server import Server


class StdioServer:
    """`only` names the one agent to offer."""

    def __init__(
        self, runtime: Service, settings: Server, only: str | None, user: str | None, tenant: str | None
    ) -> None:
        self._caller = caller = Caller("service", tenant, id="stdio", agents=(only,) if only else None)
        self._app, self._url, self._user = (
            build(runtime, settings, lambda _: caller),
            settings.public_url,
            user,
        )
        self._endings: set[asyncio.Task[None]] = set()
        self._is_stopping = False

    async def serve(self, out: TextIO) -> None:
        """Until the client closes its end. Cancelling this leaves the runs of open calls to go on."""
        talking = asyncio.create_task(self._talk(out))
        try:
            await asyncio.shield(talking)
        finally:
            self._is_stopping = True
            talking.cancel()
            await asyncio.wait([talking, *self._endings])

    async def _talk(self, out: TextIO) -> None:
        server = tools.server_for(self._app.state.api, self._caller, self._call)
        assert isinstance(out, io.TextIOWrapper)
        out.reconfigure(encoding="utf-8", newline="\n")
        lines = cast(Any, _lines_of_input())  # The SDK only iterates over it.
        async with stdio_server(lines, anyio.wrap_file(out)) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
        if self._endings:
            await asyncio.wait(self._endings)

    async def _call(self, context: Any, params: Any) -> Any:
        left, api = asyncio.Event(), self._app.state.api
        request = _request(self._app, self._caller, self._url, self._user, left)
        try:
            return await calls.call(request, api, self._caller, params, context.session.report_progress)
        except asyncio.CancelledError:
            if not self._is_stopping:
                request.scope["rondel.left"] = True
                left.set()
            raise
        finally:
            self._endings.add(ending := asyncio.create_task(request.scope["rondel.until_end"].aclose()))
            ending.add_done_callback(self._endings.discard)


async def _lines_of_input() -> AsyncIterator[str]:
    """Reads standard input in a thread.

    The SDK's own reader cannot be cancelled, and would outlast a signal.
    """
    wire, threads = os.fdopen(os.dup(0), encoding="utf-8", errors="replace"), Threads()
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)  # So that no tool, and no child of one, reads the client's messages.
    while line := await threads.run(wire.readline):
        yield line


def _request(app: FastAPI, caller: Caller, url: str, user: str | None, left: asyncio.Event) -> Request:
    async def receive() -> Message:
        await left.wait()
        return {"type": "http.disconnect"}

    scope = {
        "type": "http",
        "app": app,
        "method": "POST",
        "scheme": urlsplit(url).scheme,
        "path": "/mcp",
        "headers": [(b"host", urlsplit(url).netloc.encode())],
        "query_string": urlencode({"user": user} if user else {}).encode(),
        "rondel.caller": caller,
        "rondel.stdio": True,
        "rondel.until_end": contextlib.AsyncExitStack(),
    }
    return Request(scope, receive)
