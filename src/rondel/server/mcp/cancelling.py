"""Cancelling over HTTP for revisions before 2026-07-28, whose clients say so in a request of its own.

That request may reach another server, and names the call by a number that other clients use too. So each
client is given a random session id, which stands for no state, and a call leaves bookmarks under both:
one as it arrives, which says that it is wanted, and one with its run. A cancellation removes the first and
then looks for the second. The call adds the second and then looks for the first. So one sees the other.
"""

import asyncio
import contextlib
from collections.abc import Collection
from typing import Any

from fastapi import Request

from rondel.common.errors import RondelError
from rondel.common.ids import digest, new_id
from rondel.server.api import Api
from rondel.server.auth.caller import Caller
from rondel.server.fronts import leaving
from rondel.server.fronts.conversation import Conversation
from rondel.service.chat import chats
from rondel.service.receipts import Owner

SESSION_HEADER = "mcp-session-id"

_WANTED = "wanted"
_MOST_BOOKMARKS = 20
# A cancellation comes on a connection of its own, and so may arrive just before its call. No later call
# is taken for that one, since MCP forbids a session to use a number twice.
_SECONDS_BEFORE_LOOKS = (0, 0.05, 0.1, 0.2)


async def notice(request: Request, api: Api, caller: Caller, message: dict[str, Any]) -> None:
    """Notes a call, or acts on its cancellation. It sees each message before the SDK does."""
    if not (session := request.headers.get(SESSION_HEADER)):
        return
    method, params = message.get("method"), message.get("params")
    if method == "tools/call":
        # Each request has a key of its own, since a call that is sent again may keep its number.
        place, wanted = digest("mcp call", caller.id, session, message.get("id")), new_id(_WANTED)
        request.scope["rondel.mcp_call"] = place, wanted
        await _bookmark_until_end(request, api, _nobody(caller), place, wanted)
    elif method == "notifications/cancelled" and isinstance(params, dict):
        place = digest("mcp call", caller.id, session, params.get("requestId"))
        request.scope["rondel.until_end"].push_async_callback(_cancel, request, api, caller, place)


async def allow(talk: Conversation, run_id: str, joins: Collection[str]) -> None:
    """Until this request ends, its client can cancel the run by a notification. One may have come already."""
    if noted := talk.request.scope.get("rondel.mcp_call"):
        place, wanted = noted
        await _bookmark_until_end(talk.request, talk.api, talk.owner, place, " ".join([run_id, *joins]))
        if wanted not in await talk.bookmarks(place, _MOST_BOOKMARKS):
            await leaving.cancel(talk, run_id, joins, may_repeat=True)


def _nobody(caller: Caller) -> Owner:
    """The owner of a bookmark whose agent and user are not yet known."""
    return Owner(caller.home, "", None)


async def _bookmark_until_end(request: Request, api: Api, owner: Owner, place: str, key: str) -> None:
    async def forget() -> None:
        with contextlib.suppress(RondelError):  # The runtime has closed. Retention removes it.
            await chats.remove_bookmark(api.runtime, owner, place, key)

    await chats.add_bookmark(api.runtime, owner, place, key)
    request.scope["rondel.until_end"].push_async_callback(forget)


async def _cancel(request: Request, api: Api, caller: Caller, place: str) -> None:
    with contextlib.suppress(RondelError):
        for key in await _withdraw(api, _nobody(caller), place):
            run_id, *joins = key.split()
            run = await api.runtime.get(run_id, **caller.view)
            talk = Conversation(request, api, caller, run.agent, run.user)
            await leaving.cancel(talk, run_id, joins, may_repeat=True)


async def _withdraw(api: Api, owner: Owner, place: str) -> list[str]:
    """Tells the call that it is no longer wanted. Gives the bookmarks of its run, if it has one yet."""
    for pause in _SECONDS_BEFORE_LOOKS:
        await asyncio.sleep(pause)
        if keys := await chats.bookmarks_at(api.runtime, owner, place, _MOST_BOOKMARKS):
            for wanted in (key for key in keys if key.startswith(_WANTED)):
                await chats.remove_bookmark(api.runtime, owner, place, wanted)
            keys = await chats.bookmarks_at(api.runtime, owner, place, _MOST_BOOKMARKS)
            return [key for key in keys if not key.startswith(_WANTED)]
    return []
