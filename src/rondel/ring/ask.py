"""Steps 2 to 4: build the request, reserve its worst case, and send it."""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable, Sequence

from rondel.breaker import attempts
from rondel.breaker.call import call_model
from rondel.breaker.reserve import Reservation, reserve_within
from rondel.breaker.small_model import SmallModel
from rondel.common import heavy
from rondel.core.budget import SpendCap
from rondel.core.entries import ContextShed, Fault, GuardFlagged
from rondel.core.journal import End, Journal
from rondel.core.reminder import is_scheduled, unless_silent
from rondel.core.state import RunState
from rondel.models.endpoint import Endpoint
from rondel.ring.context import Context
from rondel.ring.start import Policy
from rondel.ring.window import cuts, loading
from rondel.ring.window.compaction import compact
from rondel.ring.window.cuts import Cut

_WAIT_FOR_OTHERS = (0.02, 0.2)


async def ask(
    journal: Journal,
    context: Context,
    policy: Policy,
    endpoints: Sequence[Endpoint],
    caps: Sequence[SpendCap],
    draining: asyncio.Event,
    summariser: Callable[[], SmallModel],
) -> End | None:
    """One attempt at a model call, or whatever must come before one."""
    state, (agent, tenant, secrets) = journal.state, policy

    async def send_less(less: Cut | ContextShed) -> None:
        journal.add(await compact(state, context, less, summariser()) if isinstance(less, Cut) else less)

    if less := _to_recover(state, context, endpoints):
        await send_less(less)
        return None
    attempt = attempts.next_attempt(state, endpoints, time.time())
    if attempt is None:
        # A guess at the cause comes last, so that a fallback is shown the whole conversation.
        if less := _to_try_smaller(state, context, endpoints):
            await send_less(less)
            return None
        return End("failed", error=attempts.why_none(state))
    if attempt.wait:
        await _pause(journal, attempt.wait, draining)
        return None

    place, endpoint = attempt.place, attempt.endpoint
    if loaded := loading.due(state, context, agent, endpoint):
        journal.add(loaded)
    if context.is_long_to_draft(attempt.place):  # The context keeps the draft for the lines below.
        await heavy.run(state.identity.person, lambda: context.draft(place, endpoint))
    if loaded := loading.for_want_of_room(state, context, agent, place, endpoint, refused=False):
        journal.add(loaded)
        return None
    if (less := cuts.when_full(state, context, place, endpoint)) and state.passes_left > 0:
        await send_less(less)
        return None
    draft = context.draft(place, endpoint)  # Step 2
    guard = await context.guard(secrets)

    reservation = await reserve_within(caps, journal, endpoint, draft, place)  # Step 3
    if reservation is None:
        await _pause(journal, random.uniform(*_WAIT_FOR_OTHERS), draining)
        return None
    if not isinstance(reservation, Reservation):
        if loaded := loading.for_want_of_room(state, context, agent, place, endpoint, refused=True):
            journal.add(loaded)
            return None
        why = "\n".join(filter(None, [reservation.why, attempts.why_none(state)]))
        return End("stopped", reservation.cap, error=why or None)

    # Such an answer is sent once it has been checked, not while it is written.
    held = (
        context.preamble.schema is not None
        or agent.preamble.schema is not None
        or tenant.require_citations
        or agent.validators
    )
    say = unless_silent(journal.say) if is_scheduled(state.trigger) else journal.say
    in_time = await call_model(  # Step 4
        journal,
        attempt,
        draft,
        reservation,
        tools_off=context.tools_off(reservation.last),
        on_text=lambda text: None if held else say(guard.feed(text)),
        on_reply=lambda: say(guard.close()),
        can_shed=lambda fault: bool(_less_for(fault, state, context, place, endpoint)),
        secrets=secrets,
    )
    if not in_time:
        late = f"{endpoint.name}: It had not answered when the run's time was up."
        return End("stopped", "seconds", error=f"{attempts.why_none(state)}\n{late}".lstrip())
    if guard.flags and state.open_legs:
        journal.add(GuardFlagged(flags=guard.flags))
    return None


def _to_recover(state: RunState, context: Context, endpoints: Sequence[Endpoint]) -> Cut | ContextShed | None:
    """Two kinds of rejection are cured by sending less."""
    failure = state.failures[-1] if state.failures else None
    if failure and failure.fault in ("overflow", "reasoning") and failure.place < len(endpoints):
        return _less_for(failure.fault, state, context, failure.place, endpoints[failure.place])
    return None


def _to_try_smaller(state: RunState, context: Context, endpoints: Sequence[Endpoint]) -> Cut | None:
    places = [one.place for one in state.failures if one.fault == "too_large" and one.place < len(endpoints)]
    return cuts.on_a_guess(state, context, places[0], endpoints[places[0]]) if places else None


def _less_for(
    fault: Fault, state: RunState, context: Context, place: int, endpoint: Endpoint
) -> Cut | ContextShed | None:
    if fault == "overflow":
        return cuts.when_full(state, context, place, endpoint, overflowed=True)
    if fault == "reasoning":
        return context.without_reasoning()
    return cuts.on_a_guess(state, context, place, endpoint)


async def _pause(journal: Journal, seconds: float, draining: asyncio.Event) -> None:
    await journal.flush()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await draining.wait()
