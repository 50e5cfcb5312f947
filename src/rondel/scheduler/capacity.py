"""Keeps runs in the queue while their model is crowded. There they lose no time, and any worker may come."""

import math
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from rondel.core.state import RunState
from rondel.deployment.resources import Deployment
from rondel.models.endpoint import Endpoint
from rondel.store.journals.runs import person_of
from rondel.store.work.leases import Claim

_RUNS_PER_PLACE = 2  # One in the call, and one ready for it.
# Beyond those, for someone who has no run at the model yet. They then wait for one call to end, not two.
_FOR_A_NEWCOMER = 1


class Capacity:
    """A worker's models at one moment. It is made on the event loop, and read in a transaction."""

    def __init__(self, deployment: Deployment, held: Iterable[RunState], promised: int) -> None:
        self.crowded = False  # A run may have been left in the queue for want of room.
        self._deployment = deployment
        self._left: dict[Endpoint, int] = {}
        for first in deployment.models.every():
            if first.throttle.paused_for:
                self._left[first] = 0
            elif (limit := first.throttle.share) < math.inf:
                self._left[first] = _RUNS_PER_PLACE * int(limit) - promised
        if self._left:
            # A run that is in its tools has no need of the model for now.
            asking = [state.identity for state in held if not state.open_legs]
            self._asking = Counter(self._models(who.agent, who.tenant)[0] for who in asking)
            self._people = set(map(person_of, asking))

    def has_room(self, agent: str, tenant: str) -> bool:
        """For anyone at all."""
        return not self._left or self.left(agent, tenant, None, ()) > _FOR_A_NEWCOMER

    def left(self, agent: str, tenant: str, person: int | None, claimed: Sequence[Claim]) -> int:
        """With no `person`, it is the most that anyone of the tenant could have."""
        first, *fallbacks = self._models(agent, tenant)
        if first not in self._left or (fallbacks and first.throttle.paused_for):
            return sys.maxsize
        self.crowded = True
        whose = [claim.run.identity for claim in claimed]
        taken = sum(self._models(who.agent, who.tenant)[0] is first for who in whose)
        left = self._left[first] - self._asking[first] - taken
        if first.throttle.paused_for or person in self._people.union(map(person_of, whose)):
            return left
        return left if left > 0 and person is not None else left + _FOR_A_NEWCOMER

    def _models(self, agent: str, tenant: str) -> Sequence[Any]:
        """A workflow has none, and so never waits for one."""
        return self._deployment.models.main(agent, tenant) or [None]
