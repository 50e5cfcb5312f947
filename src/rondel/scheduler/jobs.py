"""Claims jobs and does them. Each kind has slots of its own, so none can hold up a run or another kind."""

import asyncio
import contextlib
import functools
import logging
import random
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from rondel.common.errors import RondelError, StoreError
from rondel.common.times.retry_after import NotBefore
from rondel.core.waits.agent_pause import AgentPaused
from rondel.deployment.admission import Admission
from rondel.deployment.ownership import NotOurs
from rondel.deployment.resources import Deployment
from rondel.store.database import Database
from rondel.store.journals.journal import Fenced
from rondel.store.spend import accounts
from rondel.store.transaction import Transaction
from rondel.store.work import jobs, setups
from rondel.store.work.clock_steps import ClockWatch
from rondel.store.work.jobs import Job
from rondel.store.work.leases import Scope
from rondel.tools.results import describe_error

log = logging.getLogger("rondel")

_RETRY_SECONDS = 1
_LONGEST_SLEEP = 5  # No write tells of a worker that has died with a job in the way.
_LOCKED_SECONDS = 0.05  # What is due and cannot be had is in another worker's transaction.
_UNSETTLED_SECONDS = 0.25
_PAUSED_SECONDS = 60
_LONGEST_ERROR = 1500


class JobKind(NamedTuple):
    """`work` must end its job, as `jobs.finish` does. If it raises, it is tried after the next wait."""

    work: Callable[[Database, Job, Deployment], Awaitable[None]]
    slots: int
    waits: Sequence[float]
    give_up: Callable[[Transaction, Job, str], None] = jobs.fail


async def attempt(db: Database, admission: Admission, kind: JobKind, job: Job) -> None:
    """Does a claimed job, or notes its failure. Raises NotOurs, Fenced or StoreError if it did neither."""
    stamp = await db.read(setups.stamp_of, job.run)
    async with admission.admitted(job.run, stamp) as deployment:
        accounts.current.set(deployment.account(db, job.run, job.run.identity.agent)._replace(job=job))
        try:
            if job.failures > len(kind.waits):
                raise RondelError("Its worker died during the last attempt.")
            await kind.work(db, job, deployment)
        except (Fenced, StoreError):
            raise
        except AgentPaused:  # No failure, however long it lasts.
            await db.write(jobs.retry, job, _PAUSED_SECONDS)
        except Exception as error:
            said = str(error) if isinstance(error, RondelError) else describe_error(error)
            least = error.seconds if isinstance(error, NotBefore) else 0
            await _failed(db, job, kind, deployment.secrets.redact(said)[:_LONGEST_ERROR], least)


async def _failed(db: Database, job: Job, kind: JobKind, error: str, least_wait: float) -> None:
    if job.failures < len(kind.waits):
        wait = max(least_wait, kind.waits[job.failures] * random.uniform(0.8, 1))
        return await db.write(jobs.retry, job, wait, error)
    await db.write(kind.give_up, job, error)
    log.error("The %s job of %s has failed for good.", job.kind.replace("_", "-"), job.run.identity.id)


class JobRunner:
    def __init__(
        self,
        db: Database,
        admission: Admission,
        kinds: Mapping[str, JobKind],
        scope: Callable[[], Scope],
        lease: float,
    ) -> None:
        self.kinds = kinds
        self._db = db
        self._admission = admission
        self._scope = scope
        self._lease = lease
        self._held: dict[Job, asyncio.Task[None]] = {}
        self._turns = {name: jobs.Turns() for name in kinds}
        self._clock = ClockWatch()
        self._stopping = False
        self._wake = asyncio.Event()
        self._claimer = asyncio.create_task(self._claim_when_woken())

    def wake(self) -> None:
        self._wake.set()

    def holds(self) -> list[Job]:
        return list(self._held)

    async def _claim_when_woken(self) -> None:
        reported = None
        while True:
            self._wake.clear()
            stopping = self._stopping
            try:
                wait = await self._claim()
            except StoreError:  # The worker's own claims meet it too, and report it.
                wait = _RETRY_SECONDS
            except Exception as error:
                if reported != (reported := type(error)):
                    log.exception("Jobs could not be claimed. This worker will keep trying.")
                wait = _RETRY_SECONDS
            if stopping and not self._held and not self._wake.is_set():
                return
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_SLEEP if wait is None else min(wait, _LONGEST_SLEEP)):
                    await self._wake.wait()

    async def _claim(self) -> float | None:
        """Says how long it is until another job is due."""
        free = {
            name: kind.slots - sum(job.kind == name for job in self._held)
            for name, kind in self.kinds.items()
        }
        free = {name: slots for name, slots in free.items() if slots > 0}
        wait = await self._db.read(self._next_due, self._scope(), free)
        if wait is None or wait > 0:
            return wait
        for name, turns in self._turns.items():
            turns.holding([job for job in self._held if job.kind == name])
        claimed = await self._db.write(jobs.claim, self._scope(), free, self._lease, turns=self._turns)
        for job in claimed:
            self._held[job] = task = asyncio.create_task(self._work(job))
            task.add_done_callback(functools.partial(self._finished, job))
        return 0 if claimed else _LOCKED_SECONDS

    def _next_due(self, tx: Transaction, scope: Scope, kinds: Collection[str]) -> float | None:
        return _UNSETTLED_SECONDS if self._clock.is_unsettled(tx) else jobs.next_due(tx, scope, kinds)

    def _finished(self, job: Job, _: object) -> None:
        del self._held[job]
        self.wake()

    async def _work(self, job: Job) -> None:
        try:
            try:
                await attempt(self._db, self._admission, self.kinds[job.kind], job)
            except NotOurs:
                await self._db.write(jobs.retry, job, 0)
        except Fenced:
            pass
        except StoreError as error:
            log.error(
                "A %s job will be taken again when its lease ends. %s", job.kind.replace("_", "-"), error
            )

    async def stop(self, seconds: float) -> None:
        """Does the jobs that are due, for a while, and hands the rest on."""
        self._stopping = True
        self.wake()
        try:
            # However short the drain, a claim that is under way gets its moment to come back.
            await asyncio.wait([self._claimer], timeout=max(seconds, 0.05))
        finally:
            held = dict(self._held)
            for task in (self._claimer, *held.values()):
                task.cancel()
        releases = [self._db.write(jobs.retry, job, 0) for job in held]
        await asyncio.gather(self._claimer, *held.values(), *releases, return_exceptions=True)
