"""The outbox."""

from rondel.ring.crew import Crew
from rondel.scheduling.jobs import Kind
from rondel.store import jobs
from rondel.store.database import Database
from rondel.store.jobs import Job


async def _announce(db: Database, job: Job, crew: Crew) -> None:
    await db.write(jobs.finish, job)


KINDS = {"announce": Kind(_announce, slots=16, waits=(1, 10, 60))}
