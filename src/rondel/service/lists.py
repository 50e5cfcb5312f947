"""Pages of runs and threads, newest first, with the cursor of the next page."""

import contextlib
from typing import Any

from rondel.common import heavy
from rondel.common.clock import iso
from rondel.common.errors import NotFound
from rondel.core.run import Run
from rondel.core.state import RunState
from rondel.intake import submission
from rondel.service.runs import Runs, View, get_for
from rondel.store.journals import lists
from rondel.store.transaction import Transaction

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
    role = view["role"]

    def read(tx: Transaction) -> list[RunState]:
        found = []
        for id in dict.fromkeys(ids):
            with contextlib.suppress(NotFound):
                found.append(get_for(tx, submission.where(id, view["user"], view["tenant"]), role))
        return found

    states = await service._db.read(read)
    return await heavy.run(
        (view["tenant"], view["user"]),
        lambda: {state.identity.id: service._parts.view(state, role) for state in states},
    )
