"""Cancelling over HTTP for revisions before 2026-07-28, whose clients say so in a request of its own.

That request may reach another server, and names the call by a number that other clients use too. So each
client is given a random session id, which stands for no state, and a call leaves a bookmark under both.

A cancellation can arrive before its call has a run. So it leaves a bookmark there too. Each adds its own
before it looks for the other's, and so at least one of them finds it.
"""

import contextlib
import time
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

_CANCELLED_AT = "cancelled at "
_MOST_BOOKMARKS = 20
# A cancellation that came longer before a call than this was meant for an earlier one with that number.
_SECONDS_EARLY = 30


def notice(request: Request, api: Api, caller: Caller, message: dict[str, Any], came_at: float) -> None:
    """Notes a call, or acts on its cancellation. It sees each message before the SDK does."""
    if not (session := request.headers.get(SESSION_HEADER)):
        return
    method, params = message.get("method"), message.get("params")
    if method == "tools/call":
        place = digest("mcp call", caller.id, session, message.get("id"))
        request.scope["rondel.mcp_call"] = place, came_at
    elif method == "notifications/cancelled" and isinstance(params, dict):
        place = digest("mcp call", caller.id, session, params.get("requestId"))
        request.scope["rondel.until_end"].push_async_callback(_cancel, request, api, caller, place)


async def allow(talk: Conversation, run_id: str, joins: Collection[str]) -> None:
    """Until this request ends, its client can cancel the run by a notification. One may have come already."""
    if not (noted := talk.request.scope.get("rondel.mcp_call")):
        return
    place, _ = noted
    await talk.bookmark(place, key := " ".join([run_id, *joins]))
    talk.request.scope["rondel.until_end"].push_async_callback(_forget, talk, place, key)
    if await take_early(talk):
        await leaving.cancel(talk, run_id, joins, may_repeat=True)


async def take_early(talk: Conversation) -> bool:
    """Whether a cancellation waits for this call. If so, it is used up."""
    if not (noted := talk.request.scope.get("rondel.mcp_call")):
        return False
    place, came_at = noted
    early = [one for one in await talk.bookmarks(place, _MOST_BOOKMARKS) if one.startswith(_CANCELLED_AT)]
    for one in early:
        await talk.unbookmark(place, one)
    return any(came_at - float(one.removeprefix(_CANCELLED_AT)) < _SECONDS_EARLY for one in early)


async def _forget(talk: Conversation, place: str, key: str) -> None:
    with contextlib.suppress(RondelError):  # The runtime has closed. Retention removes it.
        await talk.unbookmark(place, key)


async def _cancel(request: Request, api: Api, caller: Caller, place: str) -> None:
    nobody, own = Owner(caller.home, "", None), f"{_CANCELLED_AT}{time.time()}"
    with contextlib.suppress(RondelError):
        await chats.add_bookmark(api.runtime, nobody, place, own)
        keys = await chats.bookmarks_at(api.runtime, nobody, place, _MOST_BOOKMARKS)
        if key := next((one for one in keys if not one.startswith(_CANCELLED_AT)), None):
            run_id, *joins = key.split()
            run = await api.runtime.get(run_id, **caller.view)
            talk = Conversation(request, api, caller, run.agent, run.user)
            await leaving.cancel(talk, run_id, joins, may_repeat=True)
            await talk.unbookmark(place, own)
