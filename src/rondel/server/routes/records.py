"""Erasure, export and the audit."""

import contextlib
from typing import Annotated, Any, Literal

from fastapi import Query, Response

from rondel.records import formats
from rondel.server import shapes
from rondel.server.answers import Json, page
from rondel.server.api import Shared
from rondel.server.auth.access import Actor, Admin, Limit, Named, Operator, routes
from rondel.server.filters import Moment
from rondel.server.streams import Download

router = routes("records")

_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv"}


# Not for a user: it would let them destroy the record of a refund, and start their spend cap afresh.
@router.post("/v1/erase", response_model=dict[str, Any])
async def erase(api: Shared, caller: Operator, user: Named = None, compact: bool = True) -> Response:
    """Removes everything about one person, and cancels their runs. It is safe to repeat."""
    records = api.runtime.records
    return Json(await records.erase(**caller.person(user), by=caller.signature, compact=compact))


@router.delete("/v1/threads/{thread:path}", response_model=dict[str, int])
async def delete_thread(
    api: Shared, caller: Operator, thread: str, agent: Named = None, user: Named = None
) -> Response:
    """Without a `user`, it is the thread of that name that has none."""
    return Json(
        await api.runtime.records.delete_thread(
            thread, agent=agent, user=user, tenant=caller.home, by=caller.signature
        )
    )


@router.get("/v1/export", response_model=dict[str, Any])
async def export(api: Shared, caller: Actor, user: Named = None) -> Response:
    """Everything that is stored about one person, as the caller's role may see it."""
    found = await api.runtime.records.export_in_pages(
        **caller.person(user), role=caller.role, by=caller.signature, agents=caller.agents
    )
    return Download(api, found.as_bytes())


@router.get(
    "/v1/audit",
    response_model=shapes.Page[dict[str, Any]],
    responses={200: {"content": {kind: {} for kind in _MEDIA_TYPES.values()}}},
)
async def audit(
    api: Shared,
    caller: Admin,
    user: Named = None,
    by: Named = None,
    pseudonym: Named = None,
    action: Named = None,
    run_id: Named = None,
    since: Moment = None,
    until: Moment = None,
    format: Literal["json", formats.Format] = "json",
    limit: Limit = 50,
    cursor: Annotated[int, Query(ge=0, le=10**15)] = 0,
) -> Response:
    """Oldest first. As `jsonl` or `csv` it is every row after the cursor, with no limit."""
    rows = api.runtime.records.audit(
        **caller.about(user),
        by=by,
        pseudonym=pseudonym,
        action=action,
        run_id=run_id,
        since=since,
        until=until,
        after=cursor,
    )
    if format != "json":
        return Download(
            api, (line.encode() async for line in formats.lines(rows, format)), _MEDIA_TYPES[format]
        )
    items: list[dict[str, Any]] = []
    async with contextlib.aclosing(rows):
        async for row in rows:
            if len(items) == limit:
                return page(items, str(items[-1]["id"]))
            items.append(row)
    return page(items)
