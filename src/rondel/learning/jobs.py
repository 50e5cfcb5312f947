"""The jobs that follow a turn: its write-back, and its thread's summary."""

from rondel.core.entries import WriteBackFailed
from rondel.deployment.models import window_of
from rondel.deployment.resources import Deployment
from rondel.ring import hand_off
from rondel.scheduler.jobs import JobKind
from rondel.store.database import Database
from rondel.store.journals.writing import job_writer
from rondel.store.journals.writing.job_writer import JobJournal
from rondel.store.spend import accounts
from rondel.store.transaction import Transaction
from rondel.store.work import jobs
from rondel.store.work.jobs import Job

# Why a write-back was postponed, as its job stores it.
AT_SPEND_CAP, UNANSWERED = "spend_cap", "unanswered"

_CALL_SECONDS = 60
_WAITS = (1, 5, 30, 120)


async def _write_back(db: Database, job: Job, deployment: Deployment) -> None:
    from rondel.learning.write_back import write_back

    memory, agents, journal = deployment.sources.memory, deployment.agents, await JobJournal.open(db, job)
    reached = hand_off.within_reach(journal.state, agents, deployment.tenancy.rules(job.run.identity.tenant))
    if not (memory and any(agents[name].memory for name in reached)):  # It was switched off meanwhile.
        return await db.write(jobs.finish, job)
    holder = journal.state.shown.agent
    accounts.current.set(deployment.account(db, job.run, holder)._replace(job=job))
    ask = deployment.small_model(journal, job.run, holder, _CALL_SECONDS)
    await write_back(db, job, memory, ask)


def _give_up_write_back(tx: Transaction, job: Job, error: str) -> None:
    job_writer.conclude(tx, job, WriteBackFailed(error=error))


async def _summary(db: Database, job: Job, deployment: Deployment) -> None:
    from rondel.learning import fold

    journal = await JobJournal.open(db, job)
    ask = deployment.small_model(journal, job.run, journal.state.shown.agent, _CALL_SECONDS)
    await fold.fold(db, job, ask, window_of(deployment.models_for(job.run.identity).main))


KINDS = {
    "write_back": JobKind(_write_back, slots=64, waits=_WAITS, give_up=_give_up_write_back),
    "summary": JobKind(_summary, slots=16, waits=_WAITS, give_up=lambda tx, job, _: jobs.finish(tx, job)),
}
