"""Step 4: journal the reservation, send the request, and settle against what the provider reports."""

import asyncio
import logging
import time
from collections.abc import Callable

from rondel.breaker.attempts import Attempt, failures_of, wait_after
from rondel.breaker.cures import cure_for
from rondel.breaker.reserve import Reservation
from rondel.common.secrets import Secrets
from rondel.core import ending
from rondel.core.entries import Charge, Fault, ModelFailed, ModelReplied, ModelRequested, Reserved
from rondel.core.journal import Journal
from rondel.core.money import Tokens
from rondel.core.state import RunState
from rondel.models.draft import Draft
from rondel.models.endpoint import RATE_LIMITED, Endpoint
from rondel.models.failure import ModelFailure
from rondel.models.watch import Watch
from rondel.models.wires.wire import OnText

log = logging.getLogger("rondel")

_LONGEST_ERROR = 1500
# Rate limits are by the minute, so one that lets nothing through for longer is another kind of limit.
_LONGEST_RATE_LIMIT = 65


async def call_model(
    journal: Journal,
    attempt: Attempt,
    draft: Draft,
    reservation: Reservation,
    *,
    tools_off: bool,
    on_text: OnText,
    on_reply: Callable[[], None],
    can_shed: Callable[[Fault], bool],
    secrets: Secrets,
) -> bool:
    """One attempt, whose outcome is in the journal, not yet flushed. False if the run's time ran out first.

    `can_shed` says whether the conversation has anything to leave out for a fault.
    """
    throttle, who = attempt.endpoint.throttle, journal.state.identity.person
    if not await throttle.take(who):
        # The wait comes before the request is journaled, so that a call never sent is never charged.
        await journal.flush()
        try:
            async with asyncio.timeout(journal.state.seconds_left(time.time())):
                await throttle.wait_for_place(who)
        except TimeoutError:
            return False
    try:
        return await _call(
            journal, attempt, draft, reservation, tools_off, on_text, on_reply, can_shed, secrets
        )
    finally:
        throttle.leave(who)


async def _call(
    journal: Journal,
    attempt: Attempt,
    draft: Draft,
    reservation: Reservation,
    tools_off: bool,
    on_text: OnText,
    on_reply: Callable[[], None],
    can_shed: Callable[[Fault], bool],
    secrets: Secrets,
) -> bool:
    state, endpoint = journal.state, attempt.endpoint
    native_schema = draft.preamble.schema is not None and attempt.place not in state.refuse_schema
    body = draft.body(reservation.output, tools_off=tools_off, native_schema=native_schema)
    request = ModelRequested(
        model=endpoint.name,
        size=draft.size,
        tokens=Tokens(reservation.input, reservation.output),
        usd=reservation.usd,
        place=attempt.place,
        last=reservation.last,
        lowered=reservation.lowered,
        tools_off=tools_off,
    )
    journal.add(request)
    await journal.flush()

    first_token = None

    def heard(text: str) -> None:
        nonlocal first_token
        if text and first_token is None:
            first_token = round(state.unstepped(time.time()) - request.at, 3)
        on_text(text)

    def applies(fault: Fault) -> bool:
        if fault == "schema":
            return native_schema and draft.can_enforce_schema(tools_off=tools_off)
        return draft.has_images if fault == "images" else can_shed(fault)

    try:
        async with asyncio.timeout(state.seconds_left(time.time())):
            received = await endpoint.send(body, heard, Watch(reservation.output, attempt.patience))
    except TimeoutError:
        ending.abandon_calls(journal)
        return False
    except ModelFailure as failure:
        failure.fault = cure_for(failure, endpoint, reservation.output, applies)
        journal.add(_failed(state, attempt, request, failure, secrets))
    else:
        on_reply()
        was_refused_more = attempt.place in state.refused_output and not reservation.lowered
        endpoint.sizes.answered(draft.size, reservation.output, was_refused_more=was_refused_more)
        reply, tokens, raw_usage = received
        cut = bool(tokens and not state.input_cut and _looks_cut(body, tokens.input, endpoint.name))
        if tokens and not (cut or state.input_cut or tools_off):
            draft.counted(tokens.input)
        replied = ModelReplied(
            stop=reply.stop,
            legs=len(reply.calls),
            first_token=first_token,
            input_cut=cut,
            flags=["images_dropped"] * draft.lacks_images + ["context_dropped"] * cut,
            parts=reply.parts,
            raw_usage=raw_usage,
            **charge(endpoint, request, tokens),
        )
        journal.add(replied)
    return True


def charge(endpoint: Endpoint, request: Reserved, tokens: Tokens | None) -> Charge:
    if tokens is None:
        return ending.reservation(request)
    return Charge(tokens=tokens, usd=endpoint.tariff.cost(tokens, request.at), estimated=False)


def charge_for_failure(endpoint: Endpoint, request: Reserved, failure: ModelFailure) -> Charge:
    return charge(endpoint, request, failure.tokens) if failure.billed else ending.FREE


def _failed(
    state: RunState, attempt: Attempt, request: Reserved, failure: ModelFailure, secrets: Secrets
) -> ModelFailed:
    message, wait = secrets.redact(failure.message)[:_LONGEST_ERROR], None
    if failure.fault == "transient" and _is_no_rate_limit(state, attempt, failure):
        failure.fault = "rejected"
        message += " It let nothing through for over a minute, so check the account's credit and limits."
    elif failure.fault == "transient":
        earlier = len(failures_of(state, attempt.place, attempt.endpoint))
        wait, beyond = wait_after(earlier, failure.retry_after), earlier - attempt.endpoint.model.retries
        # Only a rate limit is tried beyond the retries, and a Retry-After of 0 must not make that a spin.
        wait = round(max(wait, wait_after(beyond, None)) if beyond >= 0 else wait, 3)
        if failure.retry_after:
            message += f" It asks for a wait of {failure.retry_after:.3g} seconds."
    cost = charge_for_failure(attempt.endpoint, request, failure)
    return ModelFailed(fault=failure.fault, status=failure.status, wait=wait, message=message, **cost)


def _is_no_rate_limit(state: RunState, attempt: Attempt, failure: ModelFailure) -> bool:
    """For a 429 that names no time to wait, from a model that has answered no run since long before."""
    if failure.status != 429 or failure.retry_after is not None:
        return False
    earlier = failures_of(state, attempt.place, attempt.endpoint)
    now = state.unstepped(time.time())
    first = next((one.retry_at for one in earlier if one.message.startswith(RATE_LIMITED)), now)
    return min(now - first, time.monotonic() - attempt.endpoint.throttle.answered_at) > _LONGEST_RATE_LIMIT


def _looks_cut(body: bytes, counted: int, model: str) -> bool:
    """Ollama drops the part of a prompt that its window cannot hold, and says nothing."""
    if len(body) < 4096 or len(body) < 5 * counted:
        return False
    # Hardly any token spans two words. Text without spaces is judged by its bytes outside ASCII.
    least = len(body.split()) + (len(body) - len(body.decode("ascii", "ignore"))) // 16
    if cut := counted < 0.75 * least:
        log.warning(
            "%s counted only %d input tokens in a request of %d bytes, so it probably cut the prompt short. "
            "Raise the server's context length, and set the model's context_window to match.",
            *(model, counted, len(body)),
        )
    return cut
