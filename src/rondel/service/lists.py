"""Lists of runs, and pages of runs and threads with the cursor of the next page."""

import contextlib
import functools
from typing import Any, Unpack

from rondel.common import checks, heavy
from rondel.common.clock import iso
from rondel.common.errors import NotFound
from rondel.core.run import Run
from rondel.core.state import RunState
from rondel.intake import filters, listing, submission
from rondel.intake.filters import RunFilters
from rondel.service.base import ROLES
from rondel.service.runs import Runs, View, get_for
from rondel.store.journals.listing import lists
from rondel.store.transaction import Transaction
from rondel.trace.views import Role

Filter = lists.Filter
Sort = lists.Sort
Page = tuple[list[dict[str, Any]], str | None]

_TITLE_CHARS = 120
_READS_PER_PAGE = 10  # Of a search that finds nothing. Other people's reads come in between them.


class Lists(Runs):
    async def runs(
        self,
        *,
        sort: Sort = "newest",
        limit: int = 50,
        before: str | None = None,
        role: Role = "service",
        **which: Unpack[RunFilters],
    ) -> list[Run]:
        """The newest first, or the costliest. For the next page, give the last run's id as `before`."""
        checks.choice("role", role, ROLES)
        asked = filters.checked(which)
        show = functools.partial(_read_all, self, View(user=asked.user, tenant=asked.tenant, role=role))
        with heavy.under_way():
            return await listing.runs(self._db, show, _for_role(asked, role), sort, limit, before)


async def runs(
    service: Runs, which: Filter, limit: int, cursor: str | None, view: View, sort: Sort = "newest"
) -> Page:
    which, show = _for_role(which, view["role"]), functools.partial(_read_all, service, view)
    for _ in range(_READS_PER_PAGE):
        found, cursor = await listing.page(service._db, show, which, sort, limit, cursor)
        if found or cursor is None:
            break
    return [run.to_json() for run in found], cursor


def _for_role(which: Filter, role: Role) -> Filter:
    """Leaves out what a user is not shown."""
    return which._replace(forks=False, staff_ratings=False) if role == "user" else which


async def threads(service: Runs, which: Filter, limit: int, cursor: str | None, view: View) -> Page:
    found, next = await service._db.read(lists.threads, which, limit, cursor)
    ids = [id for one in found for id in (one.first_run, one.last_run)]
    ends = {run.id: run for run in await _read_all(service, view, ids)}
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
            "paused": last.paused,
        }
        for one in found
        if (first := ends.get(one.first_run)) and (last := ends.get(one.last_run))
    ]
    return items, next


async def _read_all(service: Runs, view: View, ids: list[str]) -> list[Run[Any]]:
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
        (view["tenant"], view["user"]), lambda: [service._parts.view(state, role) for state in states]
    )
