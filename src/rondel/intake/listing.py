"""Checks a request for a list of runs, and reads pages until the list is full."""

from collections.abc import Awaitable, Callable
from typing import Any, get_args

from rondel.common import checks
from rondel.core.run import Run
from rondel.intake import submission
from rondel.intake.transactions import Transactions
from rondel.store.journals.listing import lists
from rondel.store.journals.listing.lists import Filter, Sort

Page = tuple[list[Run[Any]], str | None]  # With the cursor of the next.
# Gives the runs with these ids, in their order, as the caller may see them.
Show = Callable[[list[str]], Awaitable[list[Run[Any]]]]


async def runs(
    db: Transactions, show: Show, which: Filter, sort: Sort, limit: int, before: str | None
) -> list[Run[Any]]:
    checks.choice("sort", sort, get_args(Sort))
    limit, cursor = checks.whole("limit", limit), submission.name("before", before)
    which = which._replace(sub_agents=True)
    found: list[Run[Any]] = []
    while len(found) < limit:
        more, cursor = await page(db, show, which, sort, limit - len(found), cursor)
        found += more
        if cursor is None:
            break
    return found


async def page(
    db: Transactions, show: Show, which: Filter, sort: Sort, limit: int, cursor: str | None
) -> Page:
    """A search may give a short page, or an empty one, though more follow."""
    ids, next = await db.read(lists.run_ids, which, limit, cursor, sort)
    found = await show(ids) if ids else []
    # The stored text may hold what the guard hides from this caller.
    return [run for run in found if lists.mentions(run.input, which.words)], next
