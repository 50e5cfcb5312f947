"""Cancels a run whose client has left, unless a repeat of the same request joins it in time."""

import asyncio
import time
from collections.abc import Collection

from rondel.common.errors import RondelError
from rondel.common.ids import new_id
from rondel.server.fronts.conversation import Conversation
from rondel.server.logs import log
from rondel.service.chat import chats

# OpenAI's clients send their first three repeats within this time of losing the attempt before.
SECONDS_TO_REJOIN = 3.0
_SECONDS_BETWEEN_LOOKS = 0.2
_MOST_JOINS = 20


async def join(talk: Conversation, run_id: str) -> set[str]:
    """Notes that a repeat has come for the run. Gives all the requests that have joined it so far."""
    await talk.bookmark(talk.place("joins", run_id), new_id("request"))
    return await _joins(talk, run_id)


async def cancel(talk: Conversation, run_id: str, joins: Collection[str], *, may_repeat: bool) -> None:
    """Cancels the run unless a new request joins it.

    `joins` are those that had joined when the one that left came.
    """
    runtime, until = talk.api.runtime, time.monotonic() + SECONDS_TO_REJOIN * may_repeat
    try:
        async with chats.holding(runtime, talk.owner, run_id):
            while (await _joins(talk, run_id)).issubset(joins):
                if time.monotonic() >= until:
                    await runtime.cancel(run_id, **talk.caller.reach)
                    return
                await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
    except RondelError as error:
        log.warning("The client of %s has left, and the run could not be cancelled. %s", run_id, error)


async def _joins(talk: Conversation, run_id: str) -> set[str]:
    return set(await talk.bookmarks(talk.place("joins", run_id), _MOST_JOINS))
