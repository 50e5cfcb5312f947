"""Steps 2 to 4: build the request, reserve its worst case, and send it."""

import asyncio
import contextlib
import random
import time
from collections.abc import Sequence

from rondel.breaker import attempts
from rondel.breaker.call import call_model
from rondel.breaker.reserve import Reservation, reserve_within
from rondel.core.budget import SpendCap
from rondel.core.entries import ContextShed, GuardFlagged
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
        return End("failed", error=attempts.why_none(state))
    if attempt.wait:
        await _pause(journal, attempt.wait, draining)
        return None

    if shed := context.shedding(attempt.place, attempt.endpoint, overflowed=False):
        journal.add(shed)
        return None
    draft = context.draft(attempt.place, attempt.endpoint)  # Step 2

    reservation = await reserve_within(caps, journal, attempt.endpoint, draft)  # Step 3
    if reservation is None:
        await _pause(journal, random.uniform(*_WAIT_FOR_OTHERS), draining)
        return None
    if not isinstance(reservation, Reservation):
        return End("stopped", reservation)

    # Such an answer is sent once it has been checked, not while it is written.
    held = (
        context.preamble.schema is not None or agent.preamble.schema is not None or tenant.require_citations
    )
    guard = context.guard(secrets)
    await call_model(  # Step 4
        journal,
        attempt,
        draft,
        reservation,
        tools_off=context.tools_off(reservation.last),
        on_text=lambda text: None if held else journal.say(guard.feed(text)),
        on_reply=lambda: journal.say(guard.close()),
        secrets=secrets,
    )
    if guard.flags and state.open_legs:
        journal.add(GuardFlagged(flags=guard.flags))
    return None


def _to_recover(state: RunState, context: Context, endpoints: Sequence[Endpoint]) -> ContextShed | None:
    """Two kinds of rejection are cured by sending less."""
    failure = state.failures[-1] if state.failures else None
    if failure and failure.fault == "overflow" and failure.place < len(endpoints):
        return context.shedding(failure.place, endpoints[failure.place], overflowed=True)
    return context.without_reasoning() if failure and failure.fault == "reasoning" else None


async def _pause(journal: Journal, seconds: float, draining: asyncio.Event) -> None:
    await journal.flush()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await draining.wait()
