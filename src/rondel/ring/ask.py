"""Steps 2 to 4: build the request, reserve its worst case, and send it."""

import asyncio
import contextlib
import random
import time
from collections.abc import Sequence

from rondel.breaker import attempts
from rondel.breaker.call import call_model
from rondel.breaker.reserve import Reservation, reserve_within
from rondel.common import heavy
from rondel.core.budget import SpendCap
from rondel.core.entries import ContextShed, Fault, GuardFlagged
from rondel.core.journal import End, Journal
from rondel.core.state import RunState
from rondel.models.endpoint import Endpoint
from rondel.ring.context import Context
from rondel.ring.start import Policy

_WAIT_FOR_OTHERS = (0.02, 0.2)


async def ask(
    journal: Journal,
    context: Context,
    policy: Policy,
    endpoints: Sequence[Endpoint],
    caps: Sequence[SpendCap],
    draining: asyncio.Event,
) -> End | None:
    """One attempt at a model call, or whatever must come before one."""
    state, (agent, tenant, secrets) = journal.state, policy
    if shed := _to_recover(state, context, endpoints):
        journal.add(shed)
        return None
    attempt = attempts.next_attempt(state, endpoints, time.time())
    if attempt is None:
        # A guess at the cause comes last, so that a fallback is shown the whole conversation.
        if shed := _to_try_smaller(state, context, endpoints):
            journal.add(shed)
            return None
        return End("failed", error=attempts.why_none(state))
    if attempt.wait:
        await _pause(journal, attempt.wait, draining)
        return None

    if context.is_long_to_draft(attempt.place):  # The context keeps the draft for the lines below.
        await heavy.run(state.identity.person, lambda: context.draft(attempt.place, attempt.endpoint))
    if shed := context.shedding(attempt.place, attempt.endpoint, overflowed=False):
        journal.add(shed)
        return None
    draft = context.draft(attempt.place, attempt.endpoint)  # Step 2
    guard = await context.guard(secrets)

    reservation = await reserve_within(caps, journal, attempt.endpoint, draft, attempt.place)  # Step 3
    if reservation is None:
        await _pause(journal, random.uniform(*_WAIT_FOR_OTHERS), draining)
        return None
    if not isinstance(reservation, Reservation):
        return End("stopped", reservation, error=attempts.why_none(state) or None)

    # Such an answer is sent once it has been checked, not while it is written.
    held = (
        context.preamble.schema is not None
        or agent.preamble.schema is not None
        or tenant.require_citations
        or agent.validators
    )
    in_time = await call_model(  # Step 4
        journal,
        attempt,
        draft,
        reservation,
        tools_off=context.tools_off(reservation.last),
        on_text=lambda text: None if held else journal.say(guard.feed(text)),
        on_reply=lambda: journal.say(guard.close()),
        can_shed=lambda fault: bool(_shedding_for(fault, context, attempt.place, attempt.endpoint)),
        secrets=secrets,
    )
    if not in_time:
        late = f"{attempt.endpoint.name}: It had not answered when the run's time was up."
        return End("stopped", "seconds", error=f"{attempts.why_none(state)}\n{late}".lstrip())
    if guard.flags and state.open_legs:
        journal.add(GuardFlagged(flags=guard.flags))
    return None


def _to_recover(state: RunState, context: Context, endpoints: Sequence[Endpoint]) -> ContextShed | None:
    """Two kinds of rejection are cured by sending less."""
    failure = state.failures[-1] if state.failures else None
    if failure and failure.fault in ("overflow", "reasoning") and failure.place < len(endpoints):
        return _shedding_for(failure.fault, context, failure.place, endpoints[failure.place])
    return None


def _to_try_smaller(state: RunState, context: Context, endpoints: Sequence[Endpoint]) -> ContextShed | None:
    places = [one.place for one in state.failures if one.fault == "too_large" and one.place < len(endpoints)]
    return context.smaller(places[0], endpoints[places[0]]) if places else None


def _shedding_for(fault: Fault, context: Context, place: int, endpoint: Endpoint) -> ContextShed | None:
    if fault == "overflow":
        return context.shedding(place, endpoint, overflowed=True)
    return context.without_reasoning() if fault == "reasoning" else context.smaller(place, endpoint)


async def _pause(journal: Journal, seconds: float, draining: asyncio.Event) -> None:
    await journal.flush()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await draining.wait()
