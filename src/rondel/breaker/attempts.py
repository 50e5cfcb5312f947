"""Which model to try next, and when. It is read from the journal, so a restart changes nothing."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from rondel.core.state import Failure, RunState
from rondel.models.endpoint import Endpoint

_FIRST_WAIT = 0.5
_LONGEST_BACKOFF = 8
# A model that asks for a longer wait than this gives way to a fallback that is ready sooner.
_PATIENCE = 10


class Attempt(NamedTuple):
    place: int
    endpoint: Endpoint
    wait: float


def next_attempt(state: RunState, endpoints: Sequence[Endpoint], now: float) -> Attempt | None:
    """Starts from the model that replied last, whose cache and reasoning are still good."""
    first = state.place if state.place < len(endpoints) else 0
    later = []
    for place in (*range(first, len(endpoints)), *range(first)):
        endpoint = endpoints[place]
        failures = failures_of(state, place, endpoint)
        if len(failures) > endpoint.model.retries or any(one.fault != "transient" for one in failures):
            continue
        attempt = Attempt(place, endpoint, max(0, failures[-1].retry_at - now) if failures else 0)
        if attempt.wait and attempt.wait >= state.seconds_left(now):
            continue
        if attempt.wait <= _PATIENCE:
            return attempt
        later.append(attempt)
    return min(later, key=lambda attempt: attempt.wait, default=None)


def failures_of(state: RunState, place: int, endpoint: Endpoint) -> list[Failure]:
    return [one for one in state.failures if (one.place, one.model) == (place, endpoint.name)]


def wait_after(earlier_failures: int, retry_after: float | None) -> float:
    if retry_after is not None:
        return retry_after
    return min(_LONGEST_BACKOFF, _FIRST_WAIT * 2.0 ** min(earlier_failures, 10)) * random.uniform(0.75, 1)


def why_none(state: RunState) -> str:
    """Each model's last word."""
    latest = {failure.place: failure for failure in state.failures}
    return "\n".join(f"{failure.model}: {failure.message}" for failure in latest.values())
