"""The same tools over standard input and output. Each call is made a request, so the same rules hold."""

import asyncio
import contextlib
import io
from typing import Any, TextIO
from urllib.parse import urlencode, urlsplit

import anyio
from fastapi import FastAPI, Request
from mcp.server.stdio import stdio_server

from rondel.server.app import build
from rondel.server.auth.caller import Caller
from rondel.server.mcp import calls, tools
from rondel.service.runtime import Service
from rondel.settings.server import Server


async def serve(
    runtime: Service, settings: Server, out: TextIO, only: str | None, user: str | None, tenant: str | None
) -> None:
    """Until the client closes its end. `only` names the one agent to offer."""
    caller = Caller("service", tenant, id="stdio", agents=(only,) if only else None)
    app = build(runtime, settings, lambda _: caller)
    endings: set[asyncio.Task[None]] = set()

    async def on_call(context: Any, params: Any) -> Any:
        request = _request(app, caller, settings.public_url, user)
        try:
            return await calls.call(request, app.state.api, caller, params, context.session.report_progress)
        except asyncio.CancelledError:
            request.scope["rondel.left"] = True
            raise
        finally:
            endings.add(ending := asyncio.create_task(request.scope["rondel.until_end"].aclose()))
            ending.add_done_callback(endings.discard)

    server = tools.server_for(app.state.api, caller, on_call)
    assert isinstance(out, io.TextIOWrapper)
    out.reconfigure(encoding="utf-8", newline="\n")
    try:
        async with stdio_server(stdout=anyio.wrap_file(out)) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())
    finally:
        await asyncio.gather(*endings)


def _request(app: FastAPI, caller: Caller, url: str, user: str | None) -> Request:
    scope = {
        "type": "http",
        "app": app,
        "method": "POST",
        "scheme": urlsplit(url).scheme,
        "path": "/mcp",
        "headers": [(b"host", urlsplit(url).netloc.encode())],
        "query_string": urlencode({"user": user} if user else {}).encode(),
        "rondel.caller": caller,
        "rondel.until_end": contextlib.AsyncExitStack(),
    }
    return Request(scope, asyncio.Future)
