"""Claims runs and drives them, a limited number at a time."""

import asyncio
import contextvars
import functools
import logging
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from rondel.common.errors import StoreError
from rondel.common.threads import from_thread
from rondel.core.entries import Identity, RunQueued
from rondel.core.files import File
from rondel.deployment.runner import Runner
from rondel.live.feed import Feed
from rondel.live.pacing import Sweep
from rondel.scheduler.capacity import Capacity
from rondel.scheduler.heartbeat import Heartbeat
from rondel.scheduler.jobs import JobKind, JobRunner
from rondel.scheduler.own_threads import OwnThreads
from rondel.scheduler.suspects import ClaimPlan, Suspects
from rondel.store.database import Database
from rondel.store.journals import runs
from rondel.store.journals.writing import submitting
from rondel.store.journals.writing.submitting import Submitted
from rondel.store.transaction import Transaction
from rondel.store.work import deadlines, jobs, leases
from rondel.store.work.fairness import Fairness
from rondel.store.work.leases import Claim, Hold, Scope, Suspicion

log = logging.getLogger("rondel")

_RETRY_SECONDS = 1
_LONGEST_SLEEP = 30
_CROWDED_SECONDS = 0.1


class WorkerSettings(NamedTuple):
    id: str
    agents: list[str]
    own_only: bool  # Only the threads that were submitted to through this worker.
    lease_seconds: float
    drain_seconds: float
    concurrency: int


class _Held(NamedTuple):
    claim: Claim
    task: asyncio.Task[bool]


class _LookResult(NamedTuple):
    claims: list[Claim]
    lost: set[Hold]  # Cancelled, or taken over.
    next_look: float | None  # Seconds until the next timer.
    suspects: list[tuple[int, Suspicion]]  # Those that still wait.


class Worker:
    """A `Scheduler` that needs nothing but the database: it claims rows, and holds them under leases."""

    def __init__(
        self, db: Database, feed: Feed, runner: Runner, kinds: Mapping[str, JobKind], settings: WorkerSettings
    ) -> None:
        self._db = db
        self._feed = feed
        self._runner = runner
        self._settings = settings
        # Every run sees the context variables of whoever opened the runtime. One that serves only its own
        # threads is opened by a caller, whose variables are not for other people's runs on those threads.
        self._variables = contextvars.Context() if settings.own_only else contextvars.copy_context()
        self._held: dict[int, _Held] = {}
        self._own_threads = OwnThreads()
        self._claiming = 0  # Slots promised to transactions that are under way.
        self._submissions: set[asyncio.Future[tuple[Submitted, Claim | None]]] = set()
        self._backlog = True  # Runs may be due, and a new one must not overtake them.
        self._tenants, self._people = Fairness(), Fairness("person")
        self._suspects = Suspects()
        self._draining = asyncio.Event()
        self._wake = asyncio.Event()
        self._wake.set()
        self._thorough = True  # The next look is also for timers and lost runs.
        self._announced = False
        self._timer: asyncio.TimerHandle | None = None
        self._crowded_timer: asyncio.TimerHandle | None = None
        self._sweep = Sweep(self._look_again)

        loop = asyncio.get_running_loop()
        self._claimer = loop.create_task(self._claim_when_woken())
        wake = functools.partial(from_thread, loop, self._look_again)
        self._jobs = JobRunner(db, runner.admission, kinds, self.scope, settings.lease_seconds)
        self._heartbeat = Heartbeat(
            db,
            settings.lease_seconds,
            self._holds,
            self._jobs.holds,
            self.scope,
            wake,
            settings.id,
        )
        runner.admission.on_change = self._look_again
        self._signalled = feed.serve(self._on_signal)

    @property
    def slots(self) -> tuple[int, int]:
        """How many there are, and how many are in use."""
        return self._settings.concurrency, len(self._held)

    def scope(self) -> Scope:
        threads = list(self._own_threads.all) if self._settings.own_only else None
        admission = self._runner.admission
        return Scope(self._settings.agents, threads, admission.left, admission.skipped)

    async def is_idle(self) -> bool:
        return self._announced and await self._db.read(jobs.all_idle, self.scope(), self._jobs.kinds)

    def wake(self) -> None:
        """Something was written. Where signals say what, this only makes up for lost ones, and can wait."""
        if self._signalled:
            self._sweep.ask()
        else:
            self._look_again()

    def _look_again(self) -> None:
        self._thorough = True
        self._wake.set()
        self._jobs.wake()

    def _on_signal(self, agent: str | None) -> None:
        if agent is None:
            self._look_again()
        elif agent in self._settings.agents and not self._settings.own_only:
            self._backlog = True
            self._wake.set()

    def _holds(self) -> list[Hold]:
        return [Hold(held.claim.run.n, held.claim.epoch) for held in list(self._held.values())]

    @property
    def _free(self) -> int:
        return 0 if self._draining.is_set() else self._settings.concurrency - len(self._held) - self._claiming

    def _capacity(self) -> Capacity:
        states = (held.claim.state for held in self._held.values())
        return Capacity(self._runner.deployment, states, self._claiming)

    async def submit(
        self, who: Identity, queued: RunQueued, key: str | None, attached: Mapping[str, File], stamp: str
    ) -> Submitted:
        """Stores a run and, if a slot is free, claims it in the same write."""
        await self._own_threads.drop_finished(self._db)
        fits = self._free > 0 and not self._backlog and self._capacity().has_room(who.agent, who.tenant)
        lease = self._settings.lease_seconds if fits else None
        written = self._db.write(_submit_and_claim, who, queued, key, attached, stamp, lease)
        self._claiming += lease is not None
        self._submissions.add(written)
        written.add_done_callback(functools.partial(self._submitted, promised=lease is not None))
        # A caller that gives up must not leave a claimed run without a driver.
        return (await asyncio.shield(written))[0]

    def _submitted(self, written: asyncio.Future[tuple[Submitted, Claim | None]], promised: bool) -> None:
        self._submissions.discard(written)
        self._claiming -= promised
        submitted, claim = (None, None) if written.exception() else written.result()
        if submitted and self._settings.own_only:
            self._own_threads.add(submitted.run)
        if claim:
            self._start(claim)
        else:
            self._thorough |= bool(submitted and not submitted.due)
            self._wake.set()

    async def _claim_when_woken(self) -> None:
        reported = None
        while await self._wake.wait() and not self._draining.is_set():
            self._wake.clear()
            try:
                await self._claim()
            except StoreError as error:
                self._feed.trouble(error)
                self._wake_in(_RETRY_SECONDS)
            except Exception as error:
                if reported != (reported := type(error)):
                    log.exception("Runs could not be claimed. This worker will keep trying.")
                self._wake_in(_RETRY_SECONDS)

    async def _claim(self) -> None:
        thorough, self._thorough = self._thorough, False
        free, capacity = self._free, self._capacity()
        if not (thorough or free):
            self._backlog = True
            return
        held = [one.claim for one in self._held.values()]
        self._tenants.holding(claim.run.identity.tenant for claim in held)
        self._people.holding(runs.person_of(claim.run.identity) for claim in held)
        plan = self._suspects.plan(held, free, bool(self._jobs.holds()))
        self._claiming += free
        try:
            found = await self._db.write(
                self._look, self.scope(), self._holds() if thorough else None, free, capacity, plan
            )
        finally:
            self._claiming -= free
        self._announced = True
        self._suspects.found(found.suspects)
        for hold in found.lost:
            self.drop(hold.n, hold.epoch)
        for claim in found.claims:
            self._start(claim)
        if thorough:
            self._wake_in(found.next_look)
        is_holding_back = capacity.crowded or self._suspects.any
        self._backlog = len(found.claims) >= free or is_holding_back
        if is_holding_back:
            if self._crowded_timer:
                self._crowded_timer.cancel()
            self._crowded_timer = asyncio.get_running_loop().call_later(_CROWDED_SECONDS, self._wake.set)
        elif self._backlog and self._free > 0:
            self._wake.set()

    def _look(
        self,
        tx: Transaction,
        scope: Scope,
        holds: list[Hold] | None,
        free: int,
        capacity: Capacity,
        plan: ClaimPlan,
    ) -> _LookResult:
        lease, now = self._settings.lease_seconds, tx.now()
        if not self._announced:
            self._heartbeat.join(tx)
        lost, soonest = set(), None
        if holds is not None:
            timers = [deadlines.expire(tx, scope.threads), leases.next_due(tx, scope, now)]
            soonest = min((at - now for at in timers if at is not None), default=None)
            lost = leases.lost(tx, holds)
        claims = leases.claim_suspects(tx, plan.suspects, lease)
        claims += leases.claim(
            tx,
            scope,
            free - len(claims) if plan.others else 0,
            lease,
            fairness=self._tenants,
            among_people=self._people,
            free_slots=capacity.left,
        )
        suspects = leases.suspects(tx, scope) if holds is not None or self._suspects.any else []
        return _LookResult(claims, lost, soonest, suspects)

    def _wake_in(self, seconds: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        if seconds is not None:
            # The loop's clock stands still while a machine sleeps.
            self._timer = asyncio.get_running_loop().call_later(
                min(seconds, _LONGEST_SLEEP), self._look_again
            )

    def drop(self, n: int, epoch: int | None = None) -> None:
        """Stops work on a run that is no longer this worker's."""
        held = self._held.get(n)
        # A run that has just committed is not running either, and its driver still has that to report.
        if held and epoch in (None, held.claim.epoch) and not held.claim.state.ended:
            held.task.cancel()

    def _start(self, claim: Claim) -> None:
        self.drop(claim.run.n)
        self._feed.taken(claim.run.identity.id)
        self._suspects.started(claim)
        task = asyncio.create_task(
            self._runner.run(claim, self._draining, self._look_again), context=self._variables.copy()
        )
        self._held[claim.run.n] = _Held(claim, task)
        task.add_done_callback(functools.partial(self._finished, claim))

    def _finished(self, claim: Claim, task: asyncio.Task[bool]) -> None:
        if not task.cancelled():
            log_end(claim)
        if (held := self._held.get(claim.run.n)) and held.task is task:
            # `stop` has yet to hand on a run that was driven. One that was put back may be another
            # worker's by then, under the same epoch.
            if not (self._draining.is_set() and _was_driven(task)):
                del self._held[claim.run.n]
            self._suspects.finished(claim)
            self._feed.dropped(claim.run.identity.id, abruptly=task.cancelled())
        if self._backlog:
            self._wake.set()

    async def stop(self) -> None:
        """Lets the calls and legs in flight finish, for a while, and then hands every run on."""
        self._draining.set()
        self._look_again()
        deadline = time.monotonic() + self._settings.drain_seconds
        try:
            under_way: list[asyncio.Future[Any]] = [self._claimer, *self._submissions]
            await asyncio.wait(under_way)
            if drivers := [task for _, task in self._held.values()]:
                await asyncio.wait(drivers, timeout=deadline - time.monotonic())
            held = list(self._held.values())
            for _, task in held:
                task.cancel()
            releases = [self._db.write(leases.release, claim.run, claim.epoch) for claim, _ in held]
            # A run that has ended is fenced, and one that cannot be released is taken over later.
            await asyncio.gather(*releases, *(task for _, task in held), return_exceptions=True)
            await self._jobs.stop(deadline - time.monotonic())
        finally:
            self._wake_in(None)
            self._sweep.cancel()
            for _, task in self._held.values():
                task.cancel()
            await asyncio.to_thread(self._heartbeat.stop)


def _was_driven(task: asyncio.Task[bool]) -> bool:
    return task.cancelled() or task.exception() is not None or task.result()


def log_end(claim: Claim) -> None:
    who, state = claim.run.identity, claim.state
    if state.ended:
        log.info("%s (%s) %s", who.id, who.agent, " ".join(filter(None, (state.status, state.reason))))


def _submit_and_claim(
    tx: Transaction,
    who: Identity,
    queued: RunQueued,
    key: str | None,
    attached: Mapping[str, File],
    stamp: str,
    lease: float | None,
) -> tuple[Submitted, Claim | None]:
    submitted = submitting.submit(tx, who, queued, key, attached=attached, lease=lease, stamp=stamp)
    if lease is None or not submitted.due:
        return submitted, None
    return submitted, Claim(submitted.run, 1, submitted.state, submitted.turns, submitted.crowded)
