"""`/mcp`: Streamable HTTP, stateless, so that any server of a fleet can take any request."""

import asyncio
import contextlib
import time
from typing import Any
from urllib.parse import urlsplit

from fastapi import Request, Response
from starlette.types import Message, Receive, Scope, Send

from rondel.common.ids import new_id
from rondel.server import streams
from rondel.server.answers import Problem
from rondel.server.api import Api, Shared
from rondel.server.auth.access import Actor, Named, routes
from rondel.server.auth.caller import Caller
from rondel.server.bodies import parsed
from rondel.server.mcp import cancelling

router = routes("mcp")

_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


@router.post("/mcp", response_class=Response)
async def mcp(request: Request, api: Shared, caller: Actor, user: Named = None) -> Response:
    """MCP's JSON-RPC. Each agent is a tool of its own name, which takes `input`."""
    caller.user_for(user)
    if (origin := request.headers.get("origin")) and not _is_trusted(api, origin):
        raise Problem(403, "A page of another site cannot use this. List its origin under cors.")
    came_at = time.time()  # Its body may take long to follow.
    sent = await parsed(body := await request.body())  # Within the limits, before the SDK parses it.
    message = sent if isinstance(sent, dict) else {}
    if "id" in message:  # A notification is answered at once, and may be what frees a place.
        streams.make_room(request, api, caller)
    cancelling.notice(request, api, caller, message, came_at)
    exchange = _Exchange(request, api, caller, body)
    if message.get("method") == "initialize":
        exchange.headers[cancelling.SESSION_HEADER] = new_id("session")
    return exchange


def _is_trusted(api: Api, origin: str) -> bool:
    """Whether a page of this origin may call. The Host header proves nothing, because of DNS rebinding."""
    own = "://".join(urlsplit(api.settings.public_url)[:2])
    with contextlib.suppress(ValueError):
        if urlsplit(origin).hostname in _THIS_MACHINE:
            return True
    return not {origin, "*"}.isdisjoint([own, *api.settings.cors])


class _Exchange(Response):
    """Hands one request to the SDK, for as long as its client stays and its key holds."""

    def __init__(self, request: Request, api: Api, caller: Caller, body: bytes) -> None:
        super().__init__()
        self.raw_headers = []  # Added to the SDK's own.
        self._request, self._api, self._caller, self._sent = request, api, caller, [body]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

        from rondel.server.mcp import calls, tools

        request, api, caller = self._request, self._api, self._caller
        last: Message = {}

        async def on_call(context: Any, params: Any) -> Any:
            return await calls.call(request, api, caller, params, context.session.report_progress)

        async def body_only() -> Message:
            """Gives the body and then waits for ever. `streams.hold` notices a client that leaves."""
            return (
                {"type": "http.request", "body": self._sent.pop()} if self._sent else await asyncio.Future()
            )

        async def sending(message: Message) -> None:
            nonlocal last
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *self.raw_headers]}
            async with asyncio.timeout(api.settings.stall_seconds):
                await send(last := message)

        async def exchange() -> None:
            manager = StreamableHTTPSessionManager(
                tools.server_for(api, caller, on_call),
                stateless=True,
                max_request_body_size=api.settings.max_body_bytes,
            )
            async with manager.run():
                await manager.handle_request(scope, body_only, sending)

        with contextlib.suppress(Problem, TimeoutError, OSError):
            await streams.hold(request, exchange())
            if not last:
                await Response(status_code=503, headers={"Retry-After": "5"})(scope, receive, send)
            elif last.get("more_body") or last["type"] == "http.response.start":
                await send({"type": "http.response.body"})
