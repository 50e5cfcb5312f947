"""Rondel's one workflow. It follows one run, job or timer, and holds nothing but ids and times.

A signal says when to look. The workflow sleeps until then, and has a worker look by an activity. So a signal
that comes twice, or late, costs a look and no more.

Arguments travel as one list, because the SDK converts each payload at some cost.

Running workflows are replayed against this code. Guard any change in its steps with `workflow.patched`.
"""

import asyncio
import contextlib
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

WORKFLOW, SIGNAL, ACTIVITY = "rondel", "look", "work"

_YEAR = 365 * 86_400
_RETRIES = RetryPolicy(timedelta(seconds=0.1), maximum_interval=timedelta(seconds=1))
_LONGEST_BEAT = 7.5
_LONGEST_PAUSE = 30
# A recurring timer that no worker takes for this long ends: none has its settings any more.
_RECURRING_SECONDS = 86_400


def heartbeat_seconds(lease: float) -> float:
    """A worker is dead when it is silent for this long, and then does not answer in `grace_seconds`."""
    return min(max(lease / 2, 1), _LONGEST_BEAT)


def grace_seconds(lease: float) -> float:
    return max(lease - heartbeat_seconds(lease), 1)


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RondelWorkflow:
    def __init__(self) -> None:
        self._at: float | None = None
        self._latest = 0
        self._worker = ""  # The queue of the worker to ask first.
        self._lease = 0.0

    @workflow.signal(name=SIGNAL)
    def look(self, signal: Any) -> None:
        n, at, worker, lease = signal
        self._look_at(at)
        if n >= self._latest:
            self._latest, self._worker, self._lease = n, worker, lease

    def _look_at(self, at: float) -> None:
        self._at = at if self._at is None else min(at, self._at)

    @workflow.run
    async def run(self, start: Any) -> None:
        kind, key, queue, carried = start
        if carried:
            self.look(carried)
        pause = 0.2
        while (at := self._at) is not None:
            if workflow.info().is_continue_as_new_suggested():
                workflow.continue_as_new([kind, key, queue, (self._latest, at, self._worker, self._lease)])
            if await self._sleep_until(at):
                self._at = None
                after, refused = await self._hand_over(kind, key, queue)
                if refused:
                    self._worker, after = "", (pause := min(1.3 * pause, _LONGEST_PAUSE))
                if after is not None:
                    self._look_at(workflow.time() + after)

    async def _sleep_until(self, at: float) -> bool:
        """False if a signal has named an earlier time."""
        if (seconds := at - workflow.time()) > 0:
            with contextlib.suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._at != at, timeout=min(seconds, _YEAR))
        return self._at == at

    async def _hand_over(self, kind: str, key: str, queue: str) -> tuple[float | None, bool]:
        """In how many seconds to look again, if at all, and whether the worker refused."""
        first = worker = self._worker
        silent = ""
        while worker or queue:
            wait = (
                grace_seconds(self._lease) if worker else _RECURRING_SECONDS if kind == "recurring" else None
            )
            activity = workflow.start_activity(
                ACTIVITY,
                [kind, key, silent],
                task_queue=worker or queue,
                schedule_to_start_timeout=timedelta(seconds=wait) if wait else None,
                start_to_close_timeout=timedelta(seconds=10 * _YEAR),
                heartbeat_timeout=timedelta(seconds=heartbeat_seconds(self._lease)),
                retry_policy=_RETRIES,
            )
            await workflow.wait_condition(lambda: activity.done() or self._worker != first)  # noqa: B023
            if not activity.done():  # Another worker is to be asked first. One that has begun goes on.
                activity.cancel()
                await asyncio.gather(activity, return_exceptions=True)
                return 0, False
            try:
                after, refused, holder = activity.result()
            except ActivityError:
                if not worker:
                    break
                silent, worker = worker, ""
            else:
                if not holder:
                    return after, refused
                worker = holder
        return None, False
