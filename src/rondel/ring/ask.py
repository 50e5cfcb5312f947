"""Steps 2 to 4: build the request, reserve its worst case, and send it."""

import asyncio
import contextlib
import functools
import random
import time
from collections.abc import Callable, Sequence

from rondel.breaker import attempts
from rondel.breaker.attempts import Attempt
from rondel.breaker.call import ModelCall
from rondel.breaker.reserve import Refusal, reserve_within
from rondel.breaker.small_model import SmallModel
from rondel.common import heavy
from rondel.core.costs.budget import SpendCap
from rondel.core.entries import ContextShed, Fault, GuardFlagged, ToolsLoaded
from rondel.core.journal import End, Journal
from rondel.core.state import RunState
from rondel.core.waits.reminder import is_scheduled, unless_silent
from rondel.guard.outgoing import Guard
from rondel.models.endpoint import Endpoint
from rondel.ring.context import Context
from rondel.ring.policy import Policy
from rondel.ring.window import cuts, loading
from rondel.ring.window.compaction import compact
from rondel.ring.window.cuts import Cut
from rondel.settings.agent import AgentSettings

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
    step: Attempt | Cut | ContextShed | ToolsLoaded | End = _next_attempt(journal.state, context, endpoints)
    if isinstance(step, Attempt) and not step.wait:
        step = await _to_make_it_fit(journal, context, policy.agent, step) or step
    match step:
        case Attempt() if not step.wait:
            return await _reserve_and_call(journal, context, policy, step, caps, draining)
        case Attempt():
            await _pause(journal, step.wait, draining)
        case End():
            return step
        case Cut():
            journal.add(await compact(journal.state, context, step, summariser()))
        case _:
            journal.add(step)
    return None


def _next_attempt(
    state: RunState, context: Context, endpoints: Sequence[Endpoint]
) -> Attempt | Cut | ContextShed | End:
    return (
        _to_recover(state, context, endpoints)
        or attempts.next_attempt(state, endpoints, time.time())
        # A guess at the cause comes last, so that a fallback is shown the whole conversation.
        or _to_try_smaller(state, context, endpoints)
        or End("failed", error=attempts.why_none(state))
    )


async def _to_make_it_fit(
    journal: Journal, context: Context, agent: AgentSettings, attempt: Attempt
) -> ToolsLoaded | Cut | None:
    """Step 2 drafts the request. This is what must change first, if the model could not take that draft."""
    state, place, endpoint = journal.state, attempt.place, attempt.endpoint
    if loaded := loading.due(state, context, agent, endpoint):
        journal.add(loaded)
    if context.is_long_to_draft(place):  # The context keeps the draft for the lines below.
        await heavy.run(state.identity.person, functools.partial(context.draft, place, endpoint))
    if loaded := loading.for_want_of_room(state, context, agent, place, endpoint, refused=False):
        return loaded
    return cuts.when_full(state, context, place, endpoint) if state.passes_left > 0 else None


async def _reserve_and_call(
    journal: Journal,
    context: Context,
    policy: Policy,
    attempt: Attempt,
    caps: Sequence[SpendCap],
    draining: asyncio.Event,
) -> End | None:
    state, place, endpoint = journal.state, attempt.place, attempt.endpoint
    draft, guard = context.draft(place, endpoint), await context.guard(policy.secrets)

    reservation = await reserve_within(caps, journal, endpoint, draft, place)  # Step 3
    if reservation is None:
        await _pause(journal, random.uniform(*_WAIT_FOR_OTHERS), draining)
        return None
    if isinstance(reservation, Refusal):
        if loaded := loading.for_want_of_room(state, context, policy.agent, place, endpoint, refused=True):
            journal.add(loaded)
            return None
        why = "\n".join(filter(None, [reservation.why, attempts.why_none(state)]))
        return End("stopped", reservation.cap, error=why or None)

    caller = _Caller(journal, context, policy, attempt, guard)
    call = ModelCall(journal, attempt, draft, reservation, caller, policy.secrets)
    if not await call.make(tools_off=context.tools_off(reservation.last)):  # Step 4
        late = f"{endpoint.name}: It had not answered when the run's time was up."
        why = f"{attempts.why_none(state)}\n{late}".lstrip()
        return End("stopped", "seconds", error=why, partial_output="".join(caller.written) or None)
    if guard.flags and state.open_legs:
        journal.add(GuardFlagged(flags=guard.flags))
    return None


class _Caller:
    """Passes a reply's text through the guard to those who follow the run."""

    def __init__(
        self, journal: Journal, context: Context, policy: Policy, attempt: Attempt, guard: Guard
    ) -> None:
        self._state, self._context, self._attempt, self._guard = journal.state, context, attempt, guard
        self._say = unless_silent(journal.say) if is_scheduled(journal.state.trigger) else journal.say
        self.written: list[str] = []
        # Such an answer is sent once it has been checked, not while it is written.
        self._holds_back = (
            context.preamble.schema is not None
            or policy.agent.preamble.schema is not None
            or policy.tenant.require_citations
            or policy.agent.validators
        )

    def on_text(self, text: str) -> None:
        if not self._holds_back:
            self.written.append(self._guard.feed(text))
            self._say(self.written[-1])

    def on_reply(self) -> None:
        self._say(self._guard.close())

    def can_shed(self, fault: Fault) -> bool:
        return bool(_less_for(fault, self._state, self._context, self._attempt.place, self._attempt.endpoint))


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
