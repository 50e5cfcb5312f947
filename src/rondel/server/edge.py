"""Around every request: the limits on its body, safe headers, a line in the log, and the last resort.

The server keeps what it knows of a request in the ASGI scope. `rondel.caller` is who asks, and `rondel.run`
the run that the request started or joined. `rondel.until_end` is an exit stack that closes with the request,
and `rondel.left` says that the client hung up.
"""

import asyncio
import contextlib
import logging
import time
from http import HTTPMethod

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rondel.common.ids import new_id
from rondel.server.answers import Problem, refusal
from rondel.server.api import Api
from rondel.server.logs import fault, log

_HEADERS = {
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "content-security-policy": "default-src 'none'; frame-ancestors 'none'",
    "referrer-policy": "no-referrer",
}
_CLIENT_LEFT = 499


class Edge:
    def __init__(self, app: ASGIApp, api: Api) -> None:
        self._app = app
        self._api = api

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        id, began, status = new_id("req"), time.perf_counter(), 0
        scope.pop("route", None)  # That of an application which has mounted this one.

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                headers = MutableHeaders(scope=message)
                for name, value in (*_HEADERS.items(), ("x-request-id", id)):
                    headers.setdefault(name, value)
                self._api.metrics.answered(*_route(scope), status, time.perf_counter() - began)
            await send(message)

        self._api.requests += 1
        try:
            async with contextlib.AsyncExitStack() as scope["rondel.until_end"]:
                await self._app(scope, self._bounded(scope, receive), send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            log.error("A request failed.", extra={"fields": {"request": id, **fault(error)}})
            if not status:
                detail = f"Something went wrong in the server. Its log has the request {id}."
                await refusal(scope, 500, detail)(scope, receive, send_with_headers)
        finally:
            self._api.requests -= 1
            _record(scope, id, status or _CLIENT_LEFT, time.perf_counter() - began)

    def _bounded(self, scope: Scope, receive: Receive) -> Receive:
        settings = self._api.settings
        most, got, complete = settings.max_body_bytes, 0, False
        declared = Headers(scope=scope).get("content-length", "")
        announced = int(declared[:20]) if declared.isdecimal() else 0

        async def bounded() -> Message:
            nonlocal got, complete
            if announced <= most:
                # After the body, all that can come is the news that the client has left.
                message = await (receive() if complete else _within(settings.stall_seconds, receive))
                complete = not message.get("more_body")
                if (got := got + len(message.get("body", b""))) <= most:
                    return message
            raise Problem(413, f"The body is larger than {most:,} bytes.")

        return bounded


async def _within(seconds: float, receive: Receive) -> Message:
    try:
        async with asyncio.timeout(seconds):
            return await receive()
    except TimeoutError:
        detail = f"No more of the body came for {seconds:g} seconds."
        raise Problem(408, detail, headers={"Connection": "close"}) from None


def _route(scope: Scope) -> tuple[str, str]:
    """The method and the route's pattern.

    The path itself is never logged, since it holds names that callers chose.
    """
    method = scope["method"] if scope["method"] in HTTPMethod.__members__ else "OTHER"
    return method, getattr(scope.get("route"), "path_format", "unknown")


def _record(scope: Scope, id: str, status: int, seconds: float) -> None:
    method, route = _route(scope)
    level = logging.DEBUG if route in ("/healthz", "/metrics") and status == 200 else logging.INFO
    if not log.isEnabledFor(level):
        return
    fields = {
        "request": id,
        "method": method,
        "route": route,
        "status": status,
        "ms": round(seconds * 1000, 1),
    }
    if caller := scope.get("rondel.caller"):
        fields |= {"key": caller.id, "role": caller.role, "tenant": caller.tenant}
    if run_id := scope.get("rondel.run"):
        fields["run"] = run_id
    log.log(level, "%s %s %d", method, route, status, extra={"fields": fields})
