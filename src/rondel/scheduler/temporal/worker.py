"""A `Scheduler` that polls no table and renews no lease. It does what Temporal hands it."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Awaitable, Coroutine, Mapping
from typing import Any, TypeVar

from rondel.common.errors import ConfigError, RondelError, StoreError
from rondel.common.ids import digest
from rondel.common.threads import from_thread
from rondel.core.entries import Identity, RunQueued
from rondel.core.files import File
from rondel.deployment.runner import Runner
from rondel.live.feed import Feed
from rondel.scheduler.jobs import JobKind
from rondel.scheduler.protocol import Timers
from rondel.scheduler.temporal import workflow
from rondel.scheduler.temporal.connection import Connection, queue_name
from rondel.scheduler.temporal.executor import HandoverExecutor
from rondel.scheduler.temporal.queues import Queues
from rondel.scheduler.temporal.sender import SenderThread
from rondel.scheduler.worker import WorkerSettings
from rondel.settings.fleet import Fleet
from rondel.store.database import Database
from rondel.store.journals.writing import submitting
from rondel.store.journals.writing.submitting import Submitted
from rondel.store.transaction import Transaction
from rondel.store.work import deadlines, dispatch, handed, jobs, workers
from rondel.store.work.dispatch import Dispatch, TemporalLocation
from rondel.store.work.handed import AGAIN, DONE, REFUSED, NextMove
from rondel.store.work.handovers import COMMON, Handover

log = logging.getLogger("rondel")

T = TypeVar("T")

# Nothing but the table tells of a note whose writer died, cannot reach Temporal, or is a program that fills
# the inbox. So one worker of the whole fleet makes a round this often.
ROUND_SECONDS = 60
# Rounds come each second after an inbox row, and then slow down: the pause is this share of the row's age.
_INBOX_PAUSE = 1 / 60
_CLOSING_SECONDS = 3


class TemporalWorker:
    def __init__(
        self,
        db: Database,
        feed: Feed,
        runner: Runner,
        kinds: Mapping[str, JobKind],
        settings: WorkerSettings,
        sending: SenderThread,
    ) -> None:
        self._db = db
        self._kinds = kinds
        self._settings = settings
        self._sending = sending
        self._executor = HandoverExecutor(db, feed, runner, kinds, settings)
        self._loop = asyncio.get_running_loop()
        self._queues: Queues | None = None
        self._present_at = float("inf")  # When Temporal last had a heartbeat from it, while it has none.
        self._has_been_away = self._is_ousted = False
        self._leaving = asyncio.Event()
        self._tasks: set[asyncio.Task[NextMove]] = set()
        feed.serve(lambda agent: None)

    async def start(self, fleet: Fleet, timers: Timers) -> None:
        self._timers = timers
        self._recurring = {digest(name)[:16]: timer for name, timer in timers.recurring.items()}
        self._connection = await self._sending.call(Connection.open(fleet))
        self._dispatch = await self._db.write(self._join, await self._sending.call(self._connection.place()))
        self._sending.sender.route = self._connection, self._dispatch
        await self._sending.call(self._serve())

    def _join(self, tx: Transaction, place: TemporalLocation) -> Dispatch:
        settings = self._settings
        joined = dispatch.join(tx, place, settings.id, settings.agents, settings.lease_seconds)
        for thread in list(self._executor.own_threads.all):
            dispatch.take_thread(tx, settings.id, thread)
        return joined

    @property
    def slots(self) -> tuple[int, int]:
        return self._settings.concurrency, len(self._executor.run_slots.held)

    async def submit(
        self, who: Identity, queued: RunQueued, key: str | None, attached: Mapping[str, File], stamp: str
    ) -> Submitted:
        await self._executor.own_threads.drop_finished(self._db)
        submitted = await self._db.write(self._submit, who, queued, key, attached, stamp)
        if self._settings.own_only:
            self._executor.own_threads.add(submitted.run)
        return submitted

    def _submit(
        self,
        tx: Transaction,
        who: Identity,
        queued: RunQueued,
        key: str | None,
        attached: Mapping[str, File],
        stamp: str,
    ) -> Submitted:
        submitted = submitting.submit(tx, who, queued, key, attached=attached, stamp=stamp)
        if self._settings.own_only:
            dispatch.take_thread(tx, self._settings.id, submitted.run.thread)
        return submitted

    def wake(self) -> None:
        """A write that makes work due has told Temporal so."""

    def drop(self, n: int) -> None:
        self._executor.drop(n)

    async def is_idle(self) -> bool:
        scope = self._executor.scope()
        await self._db.write(deadlines.expire, scope.threads)  # Their timers may be a moment behind.
        return await self._db.read(jobs.all_idle, scope, self._kinds)

    async def stop(self) -> None:
        if not (queues := self._queues):
            return
        self._executor.draining.set()
        deadline, agents = time.monotonic() + self._settings.drain_seconds, self._run_queues
        stopping = await self._sending.call(_stop(queues, agents)) if agents else []
        try:
            await self._executor.drain_runs(deadline)
            await self._executor.drain_jobs(deadline)
        finally:
            self._leaving.set()
            for task in self._tasks:
                task.cancel()
            with contextlib.suppress(StoreError):
                await self._db.write(workers.strike_off, self._settings.id)
            await self._sending.call(self._stop_polling(queues, stopping))

    # These run on the sender's loop.

    @property
    def _run_queues(self) -> list[str]:
        agents = () if self._settings.own_only else self._settings.agents
        return [queue_name(self._dispatch, agent) for agent in agents]

    @property
    def _recurring_queue(self) -> str:
        """Workers share it if they have the same timers."""
        return f"/timers-{digest(sorted(self._recurring))[:16]}"

    async def _serve(self) -> None:
        settings, run_slots = self._settings, self._executor.run_slots
        self._queues = queues = Queues(
            self._connection.client, settings.id, settings.lease_seconds, self._work, self._on_lost
        )
        queues.serve(settings.id)
        queues.serve(queue_name(self._dispatch, COMMON), workflows=True)
        for agent, queue in zip(settings.agents, self._run_queues, strict=False):
            queues.serve(
                queue, settings.concurrency, is_crowded=functools.partial(run_slots.is_crowded, agent)
            )
            for name, kind in self._kinds.items():
                queues.serve(f"{queue}/{name}", kind.slots)
        if self._recurring:
            queues.serve(queue_name(self._dispatch, self._recurring_queue))
        self._watcher = asyncio.create_task(self._stay_present())
        await self._start_timers()

    async def _start_timers(self) -> None:
        """Each is started unless it is running."""
        me, fleet, lease = self._settings.id, self._dispatch.id, self._settings.lease_seconds
        timers = [(me, "presence", me, COMMON, me), (f"{fleet}/round", "round", "", COMMON, "")]
        timers += [
            (f"{fleet}{self._recurring_queue}/{key}", "recurring", key, self._recurring_queue, "")
            for key in self._recurring
        ]
        self._present_at = time.monotonic()
        await self._sending.sender.send([Handover(0, *timer, "", 0, lease) for timer in timers])

    async def _stay_present(self) -> None:
        """Temporal may have taken this worker for dead, or have lost its data."""
        patience = 2 * workflow.grace_seconds(min(self._settings.lease_seconds, 15))
        while True:
            await asyncio.sleep(patience / 2)
            if time.monotonic() - self._present_at > patience:
                self._has_been_away = True
                with contextlib.suppress(RondelError):
                    await self._start_timers()

    async def _work(self, kind: str, key: str, silent: str) -> NextMove:
        if kind == "round":
            return await self._round()
        if kind == "presence":
            return await (self._be_present() if key == self._settings.id else self._clear_up_after(key))
        return await self._on_runtimes_loop(self._handle(kind, key, silent))

    async def _be_present(self) -> NextMove:
        """An activity that lasts as long as the worker, so that Temporal notices its death."""
        was_away, self._has_been_away = self._has_been_away, True
        self._present_at = float("inf")
        try:
            if was_away and not self._leaving.is_set():
                await self._rejoin()
            await self._on_runtimes_loop(self._leaving.wait())
        except RondelError:
            return AGAIN
        finally:
            self._present_at = time.monotonic()
        return DONE

    async def _rejoin(self) -> None:
        try:
            await self._db.write(self._join, await self._connection.place())
        except ConfigError as error:
            self._is_ousted = True
            log.error("This worker takes no more work. %s", error)
        self._sending.take(())

    async def _clear_up_after(self, worker: str) -> NextMove:
        """Its runs and jobs have time-outs of their own. What it had not handed over has none."""
        await self._db.write(workers.strike_off, worker)
        await self._sending.sweep()
        return DONE

    async def _round(self) -> NextMove:
        if self._is_ousted:
            return REFUSED
        try:
            found = await self._db.write(dispatch.make_round)
            if found.is_any_owed:
                # In a busy fleet most notes are on their way, and quick rounds would send them all twice.
                is_quick = found.inbox_age is not None and not found.has_vouched
                await self._sending.sweep("inbox" if is_quick else "")
        except RondelError:
            return REFUSED
        pause = ROUND_SECONDS if found.inbox_age is None else max(found.inbox_age * _INBOX_PAUSE, 1)
        return NextMove(after=min(pause, ROUND_SECONDS))

    def _on_lost(self) -> None:
        from_thread(self._loop, self._look_for_lost)

    async def _stop_polling(self, queues: Queues, stopping: list[asyncio.Task[None]]) -> None:
        self._watcher.cancel()
        await asyncio.wait([*stopping, *queues.stop()], timeout=_CLOSING_SECONDS)

    def _on_runtimes_loop(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._loop))

    # These run on the runtime's loop.

    async def _handle(self, kind: str, key: str, silent: str) -> NextMove:
        if self._is_ousted:
            return REFUSED
        try:
            match kind:
                case "run":
                    return await self._executor.run(key, silent)
                case "job":
                    return await self._executor.job(key, silent)
                case "wait":
                    return await self._db.write(handed.deadline, int(key))
                case "news":
                    self._timers.on_erasure()
                    await self._executor.drop_lost()
                    return DONE
                case "recurring":
                    return NextMove(after=await self._recurring[key]())
                case _:
                    return NextMove(after=await self._timers.by_kind[kind](key))
        except StoreError:  # Its next try may find the database back.
            return REFUSED

    def _look_for_lost(self) -> None:
        if not self._tasks:
            self._tasks.add(task := asyncio.create_task(self._handle("news", "", "")))
            task.add_done_callback(self._tasks.discard)


async def _stop(queues: Queues, names: list[str]) -> list[asyncio.Task[None]]:
    return queues.stop(*names)
