"""The jobs that follow a turn: its write-back, and its thread's summary."""

from rondel.learning import fold, write_back
from rondel.ring.crew import Crew
from rondel.scheduler.jobs import Kind
from rondel.store.database import Database
from rondel.store.journals.job_writer import JobJournal
from rondel.store.work import jobs
from rondel.store.work.jobs import Job

_CALL_SECONDS = 60
# Short, because the person's later write-backs stand behind this one.
_WAITS = (1, 5, 30, 120)


async def _write_back(db: Database, job: Job, crew: Crew) -> None:
    if not (crew.agent.memory and crew.sources.memory):  # It was switched off meanwhile.
        return await db.write(jobs.finish, job)
    ask = crew.serving(job.run.identity.tenant).asker(await JobJournal.open(db, job), job.run, _CALL_SECONDS)
    await write_back.write_back(db, job, crew.sources.memory, ask, last_try=job.failures >= len(_WAITS))


async def _summary(db: Database, job: Job, crew: Crew) -> None:
    crew = crew.serving(job.run.identity.tenant)
    await fold.fold(db, job, crew.asker(await JobJournal.open(db, job), job.run, _CALL_SECONDS), crew.window)


KINDS = {
    "write_back": Kind(_write_back, slots=64, waits=_WAITS, give_up=write_back.give_up),
    "summary": Kind(_summary, slots=16, waits=_WAITS, give_up=lambda tx, job, _: jobs.finish(tx, job)),
}
