"""Drives the runs and does the jobs that Temporal hands to this worker, on the runtime's event loop."""

import asyncio
import contextlib
import contextvars
import functools
import logging
import time
from collections.abc import Awaitable, Callable, Mapping

from rondel.common.errors import StoreError
from rondel.deployment.ownership import NotOurs
from rondel.deployment.runner import Runner
from rondel.live.feed import Feed
from rondel.scheduler.jobs import JobKind, attempt
from rondel.scheduler.own_threads import OwnThreads
from rondel.scheduler.temporal.run_slots import RunSlots
from rondel.scheduler.worker import WorkerSettings, log_end
from rondel.store.database import Database
from rondel.store.journals.journal import Fenced
from rondel.store.work import deadlines, handed, jobs, leases
from rondel.store.work.handed import AGAIN, DONE, REFUSED, NextMove, Taker
from rondel.store.work.jobs import Job
from rondel.store.work.leases import Claim, Hold, Scope

log = logging.getLogger("rondel")

_DRAIN_LOOK_SECONDS = 0.05


class HandoverExecutor:
    """Work that has begun goes on when its activity is lost, as it is when Temporal is away for a while."""

    def __init__(
        self, db: Database, feed: Feed, runner: Runner, kinds: Mapping[str, JobKind], settings: WorkerSettings
    ) -> None:
        self.own_threads = OwnThreads()
        self.run_slots = RunSlots(
            runner.deployment, settings.concurrency, settings.lease_seconds, lambda: bool(self._jobs)
        )
        self._db = db
        self._feed = feed
        self._runner = runner
        self._kinds = kinds
        self._settings = settings
        self._variables = contextvars.Context() if settings.own_only else contextvars.copy_context()
        self._under_way: dict[tuple[str, str], asyncio.Task[NextMove]] = {}
        self._drivers: dict[int, asyncio.Task[bool]] = {}
        self._jobs: dict[Job, asyncio.Task[None]] = {}
        self._job_slots = {name: asyncio.Semaphore(kind.slots) for name, kind in kinds.items()}
        self.draining = asyncio.Event()
        self._closed = False

    def scope(self) -> Scope:
        threads = list(self.own_threads.all) if self._settings.own_only else None
        admission = self._runner.admission
        return Scope(self._settings.agents, threads, admission.left, admission.skipped)

    async def run(self, id: str, silent: str) -> NextMove:
        if self.draining.is_set() and ("run", id) not in self._under_way:
            return REFUSED
        return await self._once(("run", id), functools.partial(self._run, id, self._taker(silent)))

    async def job(self, key: str, silent: str) -> NextMove:
        return await self._once(("job", key), functools.partial(self._job, key, silent))

    def _taker(self, silent: str) -> Taker:
        return Taker(self._settings.id, self.scope()._replace(threads=None), silent)

    async def _once(self, key: tuple[str, str], work: Callable[[], Awaitable[NextMove]]) -> NextMove:
        if earlier := self._under_way.get(key):
            await asyncio.wait([earlier])
            return AGAIN  # This activity may have come for a later change than the one that was handled.

        async def tracked() -> NextMove:
            try:
                return await work()
            except StoreError as error:
                self._feed.trouble(error)
                return REFUSED
            finally:
                del self._under_way[key]

        self._under_way[key] = task = asyncio.create_task(tracked(), context=self._variables.copy())
        return await asyncio.shield(task)

    async def _run(self, id: str, taker: Taker) -> NextMove:
        claim = await self.run_slots.enter(
            lambda admits: self._db.write(handed.run, id, taker, admits), self.draining
        )
        if isinstance(claim, NextMove):
            return claim
        self._feed.taken(id)
        self._drivers[claim.run.n] = driver = asyncio.create_task(self._drive(claim))
        try:
            await asyncio.wait([driver])
        finally:
            del self._drivers[claim.run.n]
            self.run_slots.leave(claim)
            self._feed.dropped(id, abruptly=driver.cancelled())
        if is_driven := not driver.cancelled() and driver.result():
            log_end(claim)
        if self.draining.is_set():
            with contextlib.suppress(Fenced):  # It has ended or waits.
                await self._db.write(leases.release, claim.run, claim.epoch)
            return DONE
        return DONE if is_driven and claim.state.status != "running" else AGAIN

    async def _drive(self, claim: Claim) -> bool:
        if claim.state.delayed:  # The delay's own timer may not have fired yet.
            await self._db.write(deadlines.expire, [claim.run.thread])
        return await self._runner.run(claim, self.draining, lambda: None)

    async def _job(self, key: str, silent: str) -> NextMove:
        kind, _, n = key.rpartition("-")
        async with self._job_slots[kind]:
            if self._closed:
                return REFUSED
            job = await self._db.write(handed.job, int(n), kind, self._taker(silent))
            if isinstance(job, NextMove):
                return job
            work = attempt(self._db, self._runner.admission, self._kinds[kind], job)
            self._jobs[job] = task = asyncio.create_task(work)
            try:
                if self._closed:
                    task.cancel()
                await asyncio.wait([task])
                return await self._settle(job, task)
            except Fenced:
                return DONE
            finally:
                del self._jobs[job]

    async def _settle(self, job: Job, task: asyncio.Task[None]) -> NextMove:
        if task.cancelled():
            await self._db.write(jobs.retry, job, 0)
        elif isinstance(task.exception(), NotOurs):
            await self._db.write(handed.put_job_back, job)
            return AGAIN  # The next look finds it out of this worker's scope, and says whose it is.
        else:
            task.result()
        return DONE

    def drop(self, n: int, epoch: int | None = None) -> None:
        claim, driver = self.run_slots.held.get(n), self._drivers.get(n)
        # A run that has just committed is not running either, and its driver still has that to report.
        if claim and driver and epoch in (None, claim.epoch) and not claim.state.ended:
            driver.cancel()

    async def drop_lost(self) -> None:
        """Stops work on the runs that were cancelled or taken over."""
        if holds := [Hold(n, claim.epoch) for n, claim in self.run_slots.held.items()]:
            for hold in await self._db.read(leases.lost, holds):
                self.drop(*hold)

    async def drain_runs(self, deadline: float) -> None:
        """Lets the calls and legs in flight finish, for a while, and then hands every run on."""
        while runs := [task for (kind, _), task in self._under_way.items() if kind == "run"]:
            await asyncio.wait(runs, timeout=max(deadline - time.monotonic(), 0) or _DRAIN_LOOK_SECONDS)
            for driver in self._drivers.values():
                driver.cancel()

    async def drain_jobs(self, deadline: float) -> None:
        """Waits for the jobs that are due, for a while, and hands the rest on."""
        with contextlib.suppress(StoreError):
            while time.monotonic() < deadline and (self._jobs or await self._has_due_jobs()):
                await asyncio.sleep(_DRAIN_LOOK_SECONDS)
        self._closed = True
        for task in self._jobs.values():
            task.cancel()
        await asyncio.gather(*self._under_way.values(), return_exceptions=True)

    async def _has_due_jobs(self) -> bool:
        wait = await self._db.read(jobs.next_due, self.scope(), self._kinds)
        return bool(self._jobs) or (wait is not None and wait <= 0)
