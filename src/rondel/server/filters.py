"""The query parameters by which runs are listed, cancelled and retried."""

import contextlib
from datetime import datetime
from typing import Annotated

from fastapi import Depends, Query
from pydantic import BeforeValidator

from rondel.common import moments
from rondel.common.errors import ConfigError
from rondel.core.entries import Status
from rondel.core.feedback import Rating
from rondel.intake.filters import SEARCH_CHARS, RunFilters
from rondel.server.auth.access import Named
from rondel.server.auth.caller import Caller


def _as_typed(given: str) -> datetime | str | None:
    """What is left is for Pydantic, which also reads seconds since 1970."""
    with contextlib.suppress(ConfigError):
        return given if str(given).isdecimal() else moments.parse("A time", given)
    return given


Moment = Annotated[
    datetime | None,
    BeforeValidator(_as_typed),
    Query(description=f"Such as {moments.EXAMPLES}. Days are UTC's."),
]
Search = Annotated[
    str | None,
    Query(max_length=SEARCH_CHARS, description="Words of the input, in any order, or the start of an id."),
]


async def _given(
    agent: Named = None,
    user: Named = None,
    thread: Named = None,
    status: Status | None = None,
    since: Moment = None,
    until: Moment = None,
    q: Search = None,
    flag: Named = None,
    tool_error: Named = None,
    rating: Rating | None = None,
    unclaimed: bool = False,
) -> RunFilters:
    return RunFilters(
        agent=agent,
        user=user,
        thread=thread,
        status=status,
        since=since,
        until=until,
        search=q,
        flag=flag,
        tool_error=tool_error,
        rating=rating,
        unclaimed=unclaimed,
    )


Filters = Annotated[RunFilters, Depends(_given)]


def within_reach(caller: Caller, given: RunFilters) -> RunFilters:
    """Narrows them to the caller's tenant, and to the caller where that is a user."""
    reach = caller.about(given.get("user"))
    return {**given, "user": reach["user"], "tenant": reach["tenant"]}
