"""Which model to try next, and when. What a run has tried is read from its journal."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from rondel.core.state import Failure, RunState
from rondel.models.advice import RATE_LIMITED
from rondel.models.endpoint import Endpoint

_FIRST_WAIT = 0.5
_LONGEST_BACKOFF = 8
# A model that asks for a longer wait than this gives way to a fallback that is ready sooner.
_PATIENCE = 10
# So does one that took this share of the run's time to fail.
_SLOW_FAILURE = 0.1
# The share of the time left that a silent model may take from a fallback: by default, and if it is known
# to be slow.
_SILENCE, _SILENCE_IF_SLOW = 0.5, 0.8


class Attempt(NamedTuple):
    place: int
    endpoint: Endpoint
    wait: float
    patience: float | None = None  # Seconds of silence after which the time left goes to a fallback.


def next_attempt(state: RunState, endpoints: Sequence[Endpoint], now: float) -> Attempt | None:
    """Starts from the model that replied last, whose cache and reasoning are still good."""
    first = state.place if state.place < len(endpoints) else 0
    left = state.seconds_left(now)
    ready, later = [], []
    order = [*range(first, len(endpoints)), *range(first)]
    if state.refuse_images:  # A fallback that may see them goes before an answer given blind.
        order.sort(key=lambda place: place in state.refuse_images or not endpoints[place].model.images)
    for place in order:
        endpoint = endpoints[place]
        failures, retries = failures_of(state, place, endpoint), endpoint.model.retries
        if failures and _is_given_up(failures, retries):
            continue
        wait = max(0, failures[-1].retry_at - state.unstepped(now)) if failures else 0
        if wait and wait >= left:
            continue
        attempt = Attempt(place, endpoint, max(wait, min(endpoint.throttle.paused_for, left)))
        was_slow = failures and any(one.seconds > state.budget.seconds * _SLOW_FAILURE for one in failures)
        if attempt.wait <= _PATIENCE and len(failures) <= retries and not was_slow:
            ready.append(attempt)
        else:
            later.append(attempt)
    if len(ready) < 2:
        return ready[0] if ready else min(later, key=lambda attempt: attempt.wait, default=None)
    is_slow = ready[0].endpoint.is_local or ready[0].endpoint.model.idle_timeout
    return ready[0]._replace(patience=left * (_SILENCE_IF_SLOW if is_slow else _SILENCE))


def _is_given_up(failures: Sequence[Failure], retries: int) -> bool:
    # A rate limit uses up no retries. It only lets a fallback go first.
    counted = [one for one in failures if not (retries and one.message.startswith(RATE_LIMITED))]
    return len(counted) > retries or any(one.fault != "transient" for one in failures)


def failures_of(state: RunState, place: int, endpoint: Endpoint) -> list[Failure]:
    return [one for one in state.failures if (one.place, one.model) == (place, endpoint.name)]


def wait_after(earlier_failures: int, retry_after: float | None) -> float:
    if retry_after is not None:
        return retry_after
    return min(_LONGEST_BACKOFF, _FIRST_WAIT * 2.0 ** min(earlier_failures, 10)) * random.uniform(0.75, 1)


def why_none(state: RunState) -> str:
    """Why no model answered: the latest failure of each."""
    latest = {failure.place: failure for failure in state.failures}
    return "\n".join(f"{failure.model}: {failure.message}" for failure in latest.values())
