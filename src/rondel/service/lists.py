"""Pages of runs and threads, newest first, with the cursor of the next page."""

import asyncio
import contextlib
from typing import Any

from rondel.common.clock import iso
from rondel.common.errors import NotFound
from rondel.core.run import Run
from rondel.service.runs import Runs, View
from rondel.store.journals import lists

Filter = lists.Filter
Page = tuple[list[dict[str, Any]], str | None]

_TITLE_CHARS = 120


async def runs(
    service: Runs, which: Filter, text: str | None, limit: int, cursor: str | None, view: View
) -> Page:
    ids, next = await service._db.read(lists.run_ids, which, text, limit, cursor)
    found = await _read_all(service, ids, view)
    # The stored text may hold what the guard hides from this caller.
    return [run.to_json() for run in found.values() if not text or lists.mentions(run.input, text)], next


async def threads(service: Runs, which: Filter, limit: int, cursor: str | None, view: View) -> Page:
    found, next = await service._db.read(lists.threads, which, limit, cursor)
    ends = await _read_all(service, [id for one in found for id in (one.first_run, one.last_run)], view)
    items = [
        {
            "thread": one.name,
            "agent": one.agent,
            "tenant": one.tenant,
            "user": one.user,
            "title": " ".join((first.input or "")[: 10 * _TITLE_CHARS].split())[:_TITLE_CHARS],
            "turns": one.turns,
            "created_at": iso(first.created_at),
            "updated_at": iso(last.created_at),
            "last_run": last.id,
            "status": last.status,
        }
        for one in found
        if (first := ends.get(one.first_run)) and (last := ends.get(one.last_run))
    ]
    return items, next


async def _read_all(service: Runs, ids: list[str], view: View) -> dict[str, Run[Any]]:
    """One that was erased since it was listed is left out."""

    async def read(id: str) -> Run[Any] | None:
        with contextlib.suppress(NotFound):
            return await service.get(id, **view)
        return None

    return {run.id: run for run in await asyncio.gather(*map(read, dict.fromkeys(ids))) if run}
