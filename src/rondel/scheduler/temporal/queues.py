"""Polls Temporal's task queues, and sends the heartbeats of what is under way, on the sender's loop."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio import activity, worker
from temporalio.client import Client

from rondel.common.threads import from_thread
from rondel.scheduler.temporal import workflow
from rondel.store.work.handed import AGAIN, REFUSED, NextMove

log = logging.getLogger("rondel")

_BEATS = 3  # Within one time-out.
_UNLIMITED = 10_000
_RESTART_SECONDS = 1
_CROWDED_SECONDS = 0.05

Work = Callable[[str, str, str], Awaitable[NextMove]]


class _Slots(worker.CustomSlotSupplier):
    """Asks for no more runs while the worker has no slot for those that it was given."""

    def __init__(self, count: int, is_crowded: Callable[[], bool]) -> None:
        self._loop = asyncio.get_running_loop()
        self._free = asyncio.Semaphore(count)
        self._is_crowded = is_crowded

    async def reserve_slot(self, ctx: worker.SlotReserveContext) -> worker.SlotPermit:
        while self._is_crowded():
            await asyncio.sleep(_CROWDED_SECONDS)
        await self._free.acquire()
        return worker.SlotPermit()

    def try_reserve_slot(self, ctx: worker.SlotReserveContext) -> None:
        """An activity that started eagerly would go before those in the queue."""

    def mark_slot_used(self, ctx: worker.SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: worker.SlotReleaseContext) -> None:
        from_thread(self._loop, self._free.release)


class Queues:
    def __init__(
        self, client: Client, id: str, lease: float, work: Work, on_lost: Callable[[], None]
    ) -> None:
        """`on_lost` is called when Temporal no longer takes an activity to be this worker's."""
        self._client = client
        self._id = id
        self._beat = workflow.heartbeat_seconds(lease) / _BEATS
        self._work = work
        self._on_lost = on_lost
        self._serving: dict[str, asyncio.Task[None]] = {}
        self._reported: type[Exception] | None = None

    def serve(
        self,
        queue: str,
        slots: int = _UNLIMITED,
        *,
        is_crowded: Callable[[], bool] | None = None,
        workflows: bool = False,
    ) -> None:
        def new_worker() -> worker.Worker:
            plenty = worker.FixedSizeSlotSupplier(_UNLIMITED)
            own = _Slots(slots, is_crowded) if is_crowded else worker.FixedSizeSlotSupplier(slots)
            return worker.Worker(
                self._client,
                task_queue=queue,
                identity=self._id,
                build_id="rondel",
                workflows=[workflow.RondelWorkflow] if workflows else [],
                workflow_runner=worker.UnsandboxedWorkflowRunner(),
                # Workflow code then runs on this loop. Otherwise each step goes to a thread and back, and
                # fails as a deadlock if a busy machine holds it up for two seconds.
                debug_mode=workflows,
                activities=[self._activity],
                tuner=worker.WorkerTuner.create_composite(
                    workflow_supplier=plenty,
                    activity_supplier=own,
                    local_activity_supplier=plenty,
                    nexus_supplier=plenty,
                ),
                activity_task_poller_behavior=worker.PollerBehaviorSimpleMaximum(4 if is_crowded else 2),
                sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
                max_heartbeat_throttle_interval=timedelta(seconds=self._beat),
                disable_eager_activity_execution=True,
                graceful_shutdown_timeout=timedelta(days=1),  # The executor ends the work in its own time.
            )

        self._serving[queue] = asyncio.create_task(self._keep_polling(new_worker))

    async def _keep_polling(self, new_worker: Callable[[], worker.Worker]) -> None:
        while True:
            try:
                await new_worker().run()
            except Exception as error:
                if self._is_new(error):
                    log.error("Temporal could not be polled. This worker will keep trying. %s", error)
            await asyncio.sleep(_RESTART_SECONDS)

    def stop(self, *queues: str) -> list[asyncio.Task[None]]:
        """These or all. Each task ends once Temporal has the answers to the queue's activities."""
        tasks = [self._serving.pop(queue) for queue in queues or list(self._serving)]
        for task in tasks:
            task.cancel()
        return tasks

    @activity.defn(name=workflow.ACTIVITY)
    async def _activity(self, task: Any) -> Any:
        kind, key, silent = task
        work = asyncio.ensure_future(self._work(kind, key, silent))
        timeout = activity.info().heartbeat_timeout
        beat = min(self._beat, timeout.total_seconds() / _BEATS) if timeout else self._beat
        try:
            while not (await asyncio.wait([work], timeout=beat))[0]:
                activity.heartbeat()
            return [*work.result()]
        except asyncio.CancelledError:
            work.cancel()
            self._on_lost()
            return [*AGAIN]  # To raise would only put a traceback in the log.
        except Exception as error:  # It may quote a person, so it stays out of Temporal's history.
            if self._is_new(error):
                log.exception("A %s from Temporal could not be handled. It will be tried again.", kind)
            return [*REFUSED]

    def _is_new(self, error: Exception) -> bool:
        before, self._reported = self._reported, type(error)
        return before is not self._reported
