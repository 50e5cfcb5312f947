"""Checks and carries out a request to cancel or to retry runs by filter."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple, cast

from rondel.common import checks
from rondel.common.errors import ConfigError, Conflict, NotFound, ThreadFull
from rondel.core.bulk import Action, BulkResult
from rondel.core.entries import UNFINISHED
from rondel.intake import filters, submission
from rondel.intake.filters import RunFilters
from rondel.intake.transactions import Transactions
from rondel.store.access import audit
from rondel.store.journals.listing import selection
from rondel.store.journals.listing.lists import Filter
from rondel.store.transaction import Transaction

_REFUSALS = (ConfigError, Conflict, NotFound, ThreadFull)  # Each skips one run, and the rest go on.
HAS_ENDED = "It had already ended."

_STATUSES = {"cancel": UNFINISHED, "retry": ("failed", "stopped", "cancelled")}


class BulkOptions(RunFilters, total=False):
    dry_run: bool  # Only say which runs match.
    only: Collection[str] | None  # A dry run's `matched`. No run that has come to match since is touched.
    all: bool  # Needed where there is no filter.
    by: str | None  # For the audit.


class Request(NamedTuple):
    action: Action
    which: Filter
    dry_run: bool
    only: Collection[str] | None
    by: str | None

    async def carry_out(
        self, db: Transactions, act: Callable[[str], Awaitable[str]], at_once: int = 1
    ) -> BulkResult:
        """`act` is given a run's id, and gives that of the run which it changed or made."""

        async def attempt(id: str) -> str | Exception:
            try:
                return await act(id)
            except _REFUSALS as refusal:
                return refusal

        result = self._begin(await self._matching(db))
        if self.dry_run or not result.matched:
            return result
        await db.write(self._record, len(result.matched))
        for start in range(0, len(result.matched), at_once):
            some = result.matched[start : start + at_once]
            # One at a time needs no event loop, and a `Client` has none.
            outcomes = await asyncio.gather(*map(attempt, some)) if at_once > 1 else [await attempt(*some)]
            for id, outcome in zip(some, outcomes, strict=True):
                if isinstance(outcome, str):
                    result.changed.append(outcome)
                else:
                    result.skipped[id] = str(outcome)
        return result

    async def _matching(self, db: Transactions) -> list[str]:
        ids, cursor = await db.read(selection.page, self.which, self.action, None)
        while cursor:
            more, cursor = await db.read(selection.page, self.which, self.action, cursor)
            ids += more
        return ids

    def _begin(self, newest_first: Sequence[str]) -> BulkResult:
        """Cancelling starts from a thread's end, so that it starts no later run. Retries keep their order."""
        matched = list(newest_first if self.action == "cancel" else reversed(newest_first))
        if self.only is None:
            return BulkResult(matched)
        confirmed, still = set(self.only), set(matched)
        gone = {id: "It no longer matches." for id in self.only if id not in still}
        return BulkResult([id for id in matched if id in confirmed], skipped=gone)

    def _record(self, tx: Transaction, count: int) -> None:
        details = {"runs": count} | ({"agent": self.which.agent} if self.which.agent else {})
        tenant = self.which.tenant or ""
        audit.record(
            tx, f"runs.{self.action}", tenant=tenant, user=self.which.user, by=self.by, details=details
        )


def checked(action: Action, options: BulkOptions) -> Request:
    checks.known_keys(f"{action}_runs", options, BulkOptions.__annotations__)
    which = filters.checked(
        cast(RunFilters, {k: v for k, v in options.items() if k in RunFilters.__annotations__})
    )
    # A tenant alone narrows nothing for those who have only one.
    if which == Filter(tenant=which.tenant) and options.get("all") is not True:
        raise ConfigError(f"Give a filter, such as an agent. To {action} every run, ask for `all`.")
    if which.status not in (None, *_STATUSES[action]):
        raise ConfigError(f"To {action} a run, its status must be one of: {', '.join(_STATUSES[action])}.")
    if action == "retry":  # A run was stopped or cancelled on purpose, so it must be asked for by its status.
        which = which._replace(status=which.status or "failed")
    if (only := options.get("only")) is not None:
        only = checks.texts("only", list(only) if isinstance(only, set | frozenset) else only)
    return Request(
        action, which, bool(options.get("dry_run")), only, submission.name("by", options.get("by"))
    )
