"""An ended run's journal, as a job goes on writing it."""

from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, Self, TypeVar

from rondel.core.journal import Entry, EntryType
from rondel.core.state import RunState
from rondel.settings.spend import SpendCap
from rondel.store import spend
from rondel.store.database import Database
from rondel.store.journals import commit, journal, queue
from rondel.store.transaction import Transaction
from rondel.store.work import jobs
from rondel.store.work.jobs import Job

T = TypeVar("T")


class JobJournal:
    """Two jobs may write to one journal, so an entry gets its place only as it is stored."""

    def __init__(self, db: Database, job: Job, state: RunState) -> None:
        self.state = state
        self.job = job.kind
        self._db = db
        self._claim = job
        self._unwritten: list[Entry] = []

    @classmethod
    async def open(cls, db: Database, job: Job) -> Self:
        return cls(db, job, RunState.fold(job.run.identity, await db.read(journal.read, job.run)))

    def add(self, type: EntryType, data: dict[str, Any], body: dict[str, Any] | None = None) -> Entry:
        self._unwritten.append(entry := self.state.add(type, data, body))
        return entry

    async def flush(self) -> None:
        if entries := self._unwritten:
            await self._db.write(_append, self._claim, entries)
            self._unwritten = []

    async def hold(self, caps: Sequence[SpendCap], plan: Callable[[Decimal], tuple[T, Decimal]]) -> T | None:
        def fenced(tx: Transaction) -> T | None:
            jobs.fence(tx, self._claim)
            return spend.hold(tx, self._claim.run, self.job, caps, plan)

        await self.flush()
        return await self._db.write(fenced)


def _append(tx: Transaction, job: Job, entries: list[Entry]) -> None:
    queue.lock(tx, job.run)
    jobs.fence(tx, job)
    last = journal.last_seq(tx, job.run)
    commit.record(tx, job.run, [entry._replace(seq=seq) for seq, entry in enumerate(entries, last + 1)])


def conclude(
    tx: Transaction, job: Job, type: EntryType, data: dict[str, Any], body: dict[str, Any] | None = None
) -> Entry:
    """Finishes the job, and journals what came of it."""
    queue.lock(tx, job.run)
    jobs.finish(tx, job)
    return journal.add(tx, job.run, type, data, body)
