"""Checks a request to cancel or to retry runs by filter."""

from collections.abc import Collection, Sequence
from typing import NamedTuple, cast

from rondel.common import checks
from rondel.common.errors import ConfigError, Conflict, NotFound, ThreadFull
from rondel.core.bulk import Action, BulkResult
from rondel.intake import filters, submission
from rondel.intake.filters import RunFilters
from rondel.store.access import audit
from rondel.store.journals.listing.lists import Filter
from rondel.store.transaction import Transaction

REFUSALS = (ConfigError, Conflict, NotFound, ThreadFull)  # Each skips one run, and the rest go on.
HAS_ENDED = "It had already ended."

_STATUSES = {"cancel": ("queued", "running", "waiting"), "retry": ("failed", "stopped", "cancelled")}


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

    def begin(self, newest_first: Sequence[str]) -> BulkResult:
        """Cancelling starts from a thread's end, so that it starts no later run. Retries keep their order."""
        matched = list(newest_first if self.action == "cancel" else reversed(newest_first))
        if self.only is None:
            return BulkResult(matched)
        confirmed, still = set(self.only), set(matched)
        gone = {id: "It no longer matches." for id in self.only if id not in still}
        return BulkResult([id for id in matched if id in confirmed], skipped=gone)

    def record(self, tx: Transaction, count: int) -> None:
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
