"""Cancelling over HTTP for revisions before 2026-07-28, whose clients say so in a request of its own.

That request may reach another server, and names the call by a number that other clients use too. So each
client is given a random session id, which stands for no state, and a call leaves a bookmark under both.
"""

import asyncio
import contextlib
from collections.abc import Collection
from typing import Any

from fastapi import Request

from rondel.common.errors import RondelError
from rondel.common.ids import digest
from rondel.server.api import Api
from rondel.server.auth.caller import Caller
from rondel.server.fronts import leaving
from rondel.server.fronts.conversation import Conversation
from rondel.service.chat import chats
from rondel.service.receipts import Owner

SESSION_HEADER = "mcp-session-id"

_SECONDS_BEFORE_LOOKS = (0, 0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


def notice(request: Request, api: Api, caller: Caller, message: dict[str, Any]) -> None:
    """Notes a call, or acts on its cancellation. It sees each message before the SDK does."""
    if not (session := request.headers.get(SESSION_HEADER)):
        return
    method, params = message.get("method"), message.get("params")
    if method == "tools/call":
        request.scope["rondel.mcp_call"] = digest("mcp call", caller.id, session, message.get("id"))
    elif method == "notifications/cancelled" and isinstance(params, dict):
        place = digest("mcp call", caller.id, session, params.get("requestId"))
        request.scope["rondel.until_end"].push_async_callback(_cancel, request, api, caller, place)


async def allow(talk: Conversation, run_id: str, joins: Collection[str]) -> None:
    """Until this request ends, its client can cancel the run by a notification."""
    if place := talk.request.scope.get("rondel.mcp_call"):
        await talk.bookmark(place, key := " ".join([run_id, *joins]))
        talk.request.scope["rondel.until_end"].push_async_callback(_forget, talk, place, key)


async def _forget(talk: Conversation, place: str, key: str) -> None:
    with contextlib.suppress(RondelError):  # The runtime has closed. Retention removes it.
        await talk.unbookmark(place, key)


async def _cancel(request: Request, api: Api, caller: Caller, place: str) -> None:
    with contextlib.suppress(RondelError):
        for key in await _bookmark_of_call(api, caller, place):
            run_id, *joins = key.split()
            run = await api.runtime.get(run_id, **caller.view)
            talk = Conversation(request, api, caller, run.agent, run.user)
            await leaving.cancel(talk, run_id, joins, may_repeat=True)


async def _bookmark_of_call(api: Api, caller: Caller, place: str) -> list[str]:
    """Looks for a few seconds, since a cancellation can arrive before its call has a run."""
    for pause in _SECONDS_BEFORE_LOOKS:
        await asyncio.sleep(pause)
        if found := await chats.bookmarks_at(api.runtime, Owner(caller.home, "", None), place, 1):
            return found
    return []
