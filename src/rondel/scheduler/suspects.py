"""Tries apart the runs that were in a dying worker, so that only the one which kills workers is given up.

Most deaths are nobody's fault, so after the first the runs go on together: first those that were not in a
tool, then the rest. A run that has seen two deaths at one step gets the worker to itself for that step.
"""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rondel.core.state import RunState
from rondel.store.work.leases import Claim, Suspicion

# A suspect waits this long for other work to end, and other work waits this long for a suspect's step.
_PATIENCE_SECONDS = 10


class ClaimPlan(NamedTuple):
    suspects: Sequence[int] = ()  # The runs to claim first.
    others: bool = True  # Whether any other run may be claimed.


class Suspects:
    def __init__(self) -> None:
        self._waiting: Sequence[tuple[int, Suspicion]] = ()
        self._on_trial: RunState | None = None  # The run that has the worker to itself.
        self._recovered: set[int] = set()  # Held runs that came from a dead worker, and are no suspects.
        self._since = 0.0  # When the present wait or trial began.

    @property
    def any(self) -> bool:
        return bool(self._waiting or self._on_trial)

    def plan(self, held: Collection[Claim], free: int, has_jobs: bool) -> ClaimPlan:
        if not self.any:
            return ClaimPlan()
        if self._on_trial:
            if self._on_trial.crashes and any(claim.state is self._on_trial for claim in held):
                return ClaimPlan(others=self._is_overdue)
            # Other runs get a turn between two trials.
            self._on_trial, self._since = None, time.monotonic()
            return ClaimPlan()
        if together := [n for n, suspicion in self._waiting if suspicion == Suspicion.SOME]:
            is_ready = self._is_overdue or not self._recovered
            return ClaimPlan(together[:free] if is_ready else ())
        # However long it takes, a trial never starts beside a run that another death would count against.
        if any(claim.state.crashes for claim in held):
            return ClaimPlan(others=self._is_overdue)
        is_ready = self._is_overdue or not (held or has_jobs)
        return ClaimPlan([self._waiting[0][0]][:free] if is_ready else (), others=False)

    def found(self, waiting: Sequence[tuple[int, Suspicion]]) -> None:
        if not self.any:
            self._since = time.monotonic()
        self._waiting = waiting

    def started(self, claim: Claim) -> None:
        suspicion = Suspicion.of(claim.state)
        if suspicion == Suspicion.STRONG:
            self._on_trial, self._since = claim.state, time.monotonic()
        elif claim.state.crashes and not suspicion:
            self._recovered.add(claim.run.n)

    def finished(self, claim: Claim) -> None:
        self._recovered.discard(claim.run.n)

    @property
    def _is_overdue(self) -> bool:
        return time.monotonic() - self._since > _PATIENCE_SECONDS
