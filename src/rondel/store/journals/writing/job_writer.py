"""An ended run's journal, as a job goes on writing it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self, TypeVar

from rondel.core.costs.budget import Plan, SpendCap
from rondel.core.entries import Entry
from rondel.core.journal import Appender
from rondel.core.state import RunState
from rondel.core.waits.agent_pause import AgentPaused
from rondel.store.database import Database
from rondel.store.journals import journal
from rondel.store.journals.waiting import paused_agents
from rondel.store.journals.writing import commit, queue
from rondel.store.spend import charges
from rondel.store.transaction import Transaction
from rondel.store.work import jobs
from rondel.store.work.jobs import Job

T = TypeVar("T")


class JobJournal(Appender):
    """Two jobs may write to one journal, so an entry gets its place only as it is stored."""

    def __init__(self, db: Database, job: Job, state: RunState) -> None:
        super().__init__(state)
        self.job = job.kind
        self._db = db
        self._claim = job

    @classmethod
    async def open(cls, db: Database, job: Job) -> Self:
        return cls(db, job, RunState.fold(job.run.identity, await db.read(journal.read, job.run)))

    async def flush(self) -> None:
        if entries := self.unwritten:
            paused = await self._db.write(_append, self._claim, entries, self.state.agents)
            self.unwritten = []
            if paused:
                raise AgentPaused(paused)

    async def hold(self, caps: Sequence[SpendCap], plan: Plan[T]) -> T | None:
        def fenced(tx: Transaction) -> T | None:
            jobs.fence(tx, self._claim)
            return charges.hold(tx, self._claim.run, self.job, caps, plan, self.state.batch)

        await self.flush()
        return await self._db.write(fenced)


def _append(tx: Transaction, job: Job, entries: list[Entry], agents: Sequence[str]) -> str | None:
    """If one of the agents is paused, it names that one, and leaves out an entry that would start a call."""
    queue.lock(tx, job.run)
    jobs.fence(tx, job)
    tenant = job.run.identity.tenant
    paused = paused_agents.first_paused(tx, agents, tenant) if commit.starts_work(entries[-1]) else None
    entries = entries[:-1] if paused else entries
    last = journal.last_seq(tx, job.run)
    commit.record(tx, job.run, [replace(entry, seq=seq) for seq, entry in enumerate(entries, last + 1)])
    if paused:
        charges.release(tx, job.run, job.kind)
    return paused


def conclude(tx: Transaction, job: Job, entry: Entry) -> Entry:
    """Finishes the job, and journals what came of it."""
    queue.lock(tx, job.run)
    jobs.finish(tx, job)
    return journal.add(tx, job.run, entry)
