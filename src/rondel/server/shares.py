"""How much of the server one caller has at once. Their further requests wait, and nobody else's do."""

import contextlib
from collections.abc import Hashable
from typing import Literal

from fastapi import Request
from starlette.types import Scope

from rondel.common import heavy
from rondel.server.auth.caller import Caller

Kind = Literal["download", "upload", "read", "write"]

_DOWNLOADS = ("/v1/export", "/v1/memory/export", "/v1/audit")
# What these cost does not depend on what is stored or sent.
_SLIGHT = ("/v1/me", "/v1/agents", "/v1/models")
_SMALL_BODY = 256_000
_FOR_ONE_USER = 1
_FOR_NO_USER = 2
_FOR_ONE_KEY = 8


class Shares:
    def __init__(self) -> None:
        self._places = heavy.Places()

    async def take(self, request: Request, caller: Caller) -> None:
        """Waits for a place, before the body is read. It is kept until the request ends or starts to wait."""
        kind = _kind(request)
        # An application's messages come from many people, and are stored faster together.
        if kind is None or (kind == "write" and not caller.user):
            return
        lines: dict[Hashable, int]
        if caller.user:
            lines = {(kind, caller.tenant, caller.user): _FOR_ONE_USER}
        else:
            user = request.query_params.get("user")
            own = _FOR_ONE_USER if user else _FOR_NO_USER
            lines = {(kind, caller.id, user, "key"): own, (kind, caller.id): _FOR_ONE_KEY}
        await self._take(request, kind, lines)

    async def take_for_webhook(self, request: Request) -> None:
        """Its sender is known only once the body has been read, so the address stands in for them."""
        if _kind(request) == "upload":
            await self._take(request, "upload", {request.client and request.client.host: _FOR_NO_USER})

    async def take_for_callback(self, request: Request, handle: str) -> None:
        """A handle takes one result, so only one body for it is held at a time."""
        await self._take(request, "write", {("callback", handle): 1})

    def to_look_up_a_handle(self) -> contextlib.AbstractAsyncContextManager[None]:
        """Anyone may ask for that, so all of them together get one of the database's connections."""
        return self._places.one_of(1, "handles")

    async def _take(self, request: Request, kind: Kind, lines: dict[Hashable, int]) -> None:
        stack = await request.scope["rondel.until_end"].enter_async_context(contextlib.AsyncExitStack())
        for whose, most in lines.items():
            await stack.enter_async_context(self._places.one_of(most, whose))
        if kind != "write":
            stack.enter_context(heavy.under_way())
        if kind != "download":
            request.scope["rondel.share"] = stack


async def give_back(scope: Scope) -> None:
    """For a request that now only waits for a run."""
    if stack := scope.pop("rondel.share", None):
        await stack.aclose()


def _kind(request: Request) -> Kind | None:
    path = request.scope["route"].path_format
    length = request.headers.get("content-length", "")
    if "transfer-encoding" in request.headers or (length.isdecimal() and int(length[:20]) > _SMALL_BODY):
        return "upload"
    if path in _SLIGHT:
        return None
    if path in _DOWNLOADS:
        return "download"
    # A change to a person's memory may embed, or look through all of it.
    return "read" if request.method == "GET" or path.startswith("/v1/memory") else "write"
