"""The jobs that follow a turn: its write-back, and its thread's summary."""

from rondel.deployment.models import window_of
from rondel.deployment.resources import Deployment
from rondel.learning import write_back
from rondel.scheduler.jobs import JobKind
from rondel.store.database import Database
from rondel.store.journals.job_writer import JobJournal
from rondel.store.work import jobs
from rondel.store.work.jobs import Job

_CALL_SECONDS = 60
# Short, because the person's later write-backs stand behind this one.
_WAITS = (1, 5, 30, 120)


async def _write_back(db: Database, job: Job, deployment: Deployment) -> None:
    memory = deployment.sources.memory
    if not (deployment.agents[job.run.identity.agent].memory and memory):  # It was switched off meanwhile.
        return await db.write(jobs.finish, job)
    ask = deployment.small_model(await JobJournal.open(db, job), job.run, _CALL_SECONDS)
    await write_back.write_back(db, job, memory, ask, last_try=job.failures >= len(_WAITS))


async def _summary(db: Database, job: Job, deployment: Deployment) -> None:
    from rondel.learning import fold

    ask = deployment.small_model(await JobJournal.open(db, job), job.run, _CALL_SECONDS)
    await fold.fold(db, job, ask, window_of(deployment.models_for(job.run.identity).main))


KINDS = {
    "write_back": JobKind(_write_back, slots=64, waits=_WAITS, give_up=write_back.give_up),
    "summary": JobKind(_summary, slots=16, waits=_WAITS, give_up=lambda tx, job, _: jobs.finish(tx, job)),
}
