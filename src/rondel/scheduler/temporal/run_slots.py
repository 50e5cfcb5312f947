"""Says which of the runs that Temporal has handed to a worker may start now.

Temporal knows a queue's slots. It does not know that agents share them, that a model is crowded, or that a
run is to be tried apart.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterator

from rondel.deployment.resources import Deployment
from rondel.scheduler.capacity import Capacity
from rondel.scheduler.suspects import ClaimPlan, Suspects
from rondel.scheduler.temporal.workflow import heartbeat_seconds
from rondel.store.journals.runs import person_of
from rondel.store.work.handed import REFUSED, Due, NextMove
from rondel.store.work.leases import Claim

_LOOK_SECONDS = 0.1
_PATIENCE_SECONDS = 2  # Then the run goes back to Temporal, and another worker may have a slot.
_MOST_WAITING = 2

Admits = Callable[[Due], bool]


class RunSlots:
    def __init__(
        self, deployment: Deployment, concurrency: int, lease: float, has_jobs: Callable[[], bool]
    ) -> None:
        self.held: dict[int, Claim] = {}
        self._deployment = deployment
        self._concurrency = concurrency
        self._has_jobs = has_jobs
        # A dead worker's runs come back one by one, as each one's heartbeat times out. A suspect waits this
        # long for the others, so that those which are no suspects go before it.
        self._gathering_seconds = max(heartbeat_seconds(lease) / 2, 1.5)
        self._claiming = 0
        self._waiting: dict[int, Due] = {}
        self._suspects = Suspects()
        self._freed = asyncio.Event()

    def is_crowded(self, agent: str) -> bool:
        """From any thread. Meanwhile the agent's runs are better left with Temporal."""
        waiting = (due for due in list(self._waiting.values()) if not due.suspicion)
        return sum(due.run.identity.agent == agent for due in waiting) >= _MOST_WAITING

    async def enter(
        self, claim: Callable[[Admits], Awaitable[Claim | Due | NextMove]], draining: asyncio.Event
    ) -> Claim | NextMove:
        found, until = await self._try(claim, self._admits()), time.monotonic() + _PATIENCE_SECONDS
        if isinstance(found, Due) and found.suspicion:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(draining.wait(), self._gathering_seconds)
                return REFUSED
        while isinstance(found, Due):
            with self._kept_waiting(found):
                while not (admits := self._admits())(found):
                    if draining.is_set() or (time.monotonic() > until and not found.suspicion):
                        return REFUSED
                    self._freed.clear()
                    with contextlib.suppress(TimeoutError):
                        await asyncio.wait_for(self._freed.wait(), _LOOK_SECONDS)
                found = await self._try(claim, admits)
        return found

    def leave(self, claim: Claim) -> None:
        del self.held[claim.run.n]
        self._suspects.finished(claim)
        self._freed.set()

    async def _try(
        self, claim: Callable[[Admits], Awaitable[Claim | Due | NextMove]], admits: Admits
    ) -> Claim | Due | NextMove:
        self._claiming += 1
        try:
            found = await claim(admits)
        finally:
            self._claiming -= 1
            self._freed.set()
        if isinstance(found, Claim):
            self.held[found.run.n] = found
            self._suspects.started(found)
        return found

    @contextlib.contextmanager
    def _kept_waiting(self, due: Due) -> Iterator[None]:
        self._waiting[due.run.n] = due
        try:
            yield
        finally:
            del self._waiting[due.run.n]

    def _admits(self) -> Admits:
        """By how things stand now. It may be called in a transaction."""
        held = self.held.values()
        free = self._concurrency - len(held) - self._claiming
        self._suspects.found(sorted((n, due.suspicion) for n, due in self._waiting.items() if due.suspicion))
        plan = self._suspects.plan(held, max(free, 0), self._has_jobs())
        if self._suspects.any and self._claiming:  # The plan knows only the claims that have come back.
            plan = ClaimPlan(others=False)
        capacity = Capacity(self._deployment, (claim.state for claim in held), self._claiming)

        def admits(due: Due) -> bool:
            if due.suspicion:
                return due.run.n in plan.suspects
            who = due.run.identity
            return free > 0 and plan.others and capacity.left(who.agent, who.tenant, person_of(who), ()) > 0

        return admits
