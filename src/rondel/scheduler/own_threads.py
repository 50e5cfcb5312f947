"""The threads of a worker that takes only those that were submitted to through it."""

from rondel.common import limits
from rondel.store.database import Database
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import is_of_a_batch
from rondel.store.transaction import Transaction, marks

_LOOKED_OVER_AT = 64


class OwnThreads:
    """A batch has a thread for each input. Those that are finished go, or every claim would list them all."""

    def __init__(self) -> None:
        self.all: set[int] = set()
        self._of_batches: set[int] = set()
        self._added = 0

    def add(self, run: RunRef) -> None:
        self.all.add(run.thread)
        if is_of_a_batch(run.identity):
            self._of_batches.add(run.thread)
            self._added += 1

    async def drop_finished(self, db: Database) -> None:
        if self._added >= _LOOKED_OVER_AT:
            self._added, threads = 0, set(self._of_batches)
            finished = threads - await db.read(_at_work, list(threads))
            self._of_batches -= finished
            self.all -= finished


def _at_work(tx: Transaction, threads: list[int]) -> set[int]:
    """A wait for a person, and a job that has failed, are left to another worker or the batch's next go."""
    has_a_job = "EXISTS (SELECT 1 FROM jobs WHERE jobs.run = runs.n AND failures = 0)"
    ends_soon = "EXISTS (SELECT 1 FROM waits WHERE root = runs.n AND waits.status = 'open' AND deadline < ?)"
    busy = f"status IN ('queued', 'running') OR {has_a_job} OR {ends_soon}"
    sql = f"SELECT thread FROM runs WHERE thread IN ({marks(threads)}) AND ({busy})"
    return {thread for (thread,) in tx.execute(sql, (*threads, tx.now() + limits.BATCH_WAIT_SECONDS))}
