"""Step 4: journal the reservation, send the request, and settle against what the provider reports."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

from rondel.breaker.attempts import Attempt, failures_of, wait_after
from rondel.breaker.reserve import Reservation
from rondel.common.secrets import Secrets
from rondel.core import ending
from rondel.core.journal import Entry
from rondel.core.messages import parts_to_json
from rondel.core.money import Tokens, usd_to_json
from rondel.models.draft import Draft
from rondel.models.endpoint import Endpoint
from rondel.models.failure import ModelFailure
from rondel.models.wires.wire import OnText, Received
from rondel.store.journals.writer import Journal

log = logging.getLogger("rondel")

_LONGEST_ERROR = 1500


async def call_model(
    journal: Journal,
    attempt: Attempt,
    draft: Draft,
    reservation: Reservation,
    *,
    tools_off: bool,
    on_text: OnText,
    on_reply: Callable[[], None],
    secrets: Secrets,
) -> None:
    """One attempt. Its outcome is in the journal, not yet flushed. If time ran out first, there is none."""
    throttle = attempt.endpoint.throttle
    if not throttle.take():
        # The wait comes before the request is journaled, so that a call never sent is never charged.
        await journal.flush()
        try:
            async with asyncio.timeout(journal.state.seconds_left(time.time())):
                await throttle.wait_for_place()
        except TimeoutError:
            return
    try:
        await _call(journal, attempt, draft, reservation, tools_off, on_text, on_reply, secrets)
    finally:
        throttle.leave()


async def _call(
    journal: Journal,
    attempt: Attempt,
    draft: Draft,
    reservation: Reservation,
    tools_off: bool,
    on_text: OnText,
    on_reply: Callable[[], None],
    secrets: Secrets,
) -> None:
    state, endpoint = journal.state, attempt.endpoint
    native_schema = draft.preamble.schema is not None and attempt.place not in state.refuse_schema
    body = draft.body(reservation.output, tools_off=tools_off, native_schema=native_schema)
    unusual = {
        "place": attempt.place,
        "last": reservation.last,
        "lowered": reservation.lowered,
        "tools_off": tools_off,
    }
    journal.add(
        "model.requested",
        {
            "model": endpoint.name,
            "size": draft.size,
            "tokens": [reservation.input, reservation.output],
            "usd": usd_to_json(reservation.usd),
            **{name: value for name, value in unusual.items() if value},
        },
    )
    request = state.request
    assert request is not None
    await journal.flush()

    timing: dict[str, float] = {}

    def heard(text: str) -> None:
        if text and not timing:
            timing["first_token"] = round(time.time() - request.at, 3)
        on_text(text)

    try:
        async with asyncio.timeout(state.seconds_left(time.time())):
            received = await endpoint.send(body, heard)
    except TimeoutError:
        journal.keep(ending.abandon_call(state))
    except ModelFailure as failure:
        if failure.fault == "schema" and not native_schema:
            failure.fault = "rejected"  # There is no schema to leave out.
        if draft.has_images and failure.may_be_about_images:
            failure.fault = "images"
        _failed(journal, attempt, request, failure, secrets)
    else:
        on_reply()
        _replied(journal, endpoint, request, received, body, timing, draft.lacks_images)


def charge(endpoint: Endpoint, request: Entry, tokens: Tokens | None) -> dict[str, Any]:
    if tokens is None:
        return ending.reservation(request)
    rates = endpoint.tariff.rates(tokens.input, request.at)
    return {
        "tokens": list(tokens if any(tokens[2:]) else tokens[:2]),
        "usd": usd_to_json(rates and rates.cost(tokens)),
    }


def charge_for_failure(endpoint: Endpoint, request: Entry, failure: ModelFailure) -> dict[str, Any]:
    return charge(endpoint, request, failure.tokens) if failure.billed else dict(ending.FREE)


def _failed(
    journal: Journal, attempt: Attempt, request: Entry, failure: ModelFailure, secrets: Secrets
) -> None:
    data: dict[str, Any] = {"fault": failure.fault, "status": failure.status}
    data |= charge_for_failure(attempt.endpoint, request, failure)
    message = secrets.redact(failure.message)[:_LONGEST_ERROR]
    if failure.fault == "transient":
        earlier = len(failures_of(journal.state, attempt.place, attempt.endpoint))
        wait, beyond = wait_after(earlier, failure.retry_after), earlier - attempt.endpoint.model.retries
        # Only a rate limit is tried beyond the retries, and a Retry-After of 0 must not make that a spin.
        data["wait"] = round(max(wait, wait_after(beyond, None)) if beyond >= 0 else wait, 3)
        if failure.retry_after:
            message += f" It asks for a wait of {failure.retry_after:.3g} seconds."
    journal.add("model.failed", data, {"message": message})


def _replied(
    journal: Journal,
    endpoint: Endpoint,
    request: Entry,
    received: Received,
    body: bytes,
    timing: dict[str, float],
    lacks_images: bool,
) -> None:
    reply, tokens, usage = received
    data = {"stop": reply.stop, "legs": len(reply.calls), **charge(endpoint, request, tokens), **timing}
    flags = ["images_dropped"] * lacks_images
    if tokens and not journal.state.input_cut and _looks_cut(body, tokens.input):
        data["input_cut"] = True
        flags.append("context_dropped")
        log.warning(
            "%s counted only %d input tokens in a request of %d bytes, so it probably cut the prompt short. "
            "Raise the server's context length, and set the model's context_window to match.",
            *(endpoint.name, tokens.input, len(body)),
        )
    if flags:
        data["flags"] = flags
    journal.add("model.replied", data, {"parts": parts_to_json(reply.parts), "usage": usage})


def _looks_cut(body: bytes, counted: int) -> bool:
    """Ollama drops the part of a prompt that its window cannot hold, and says nothing."""
    if len(body) < 4096 or len(body) < 5 * counted:
        return False
    # Hardly any token spans two words. Text without spaces is judged by its bytes outside ASCII.
    least = len(body.split()) + (len(body) - len(body.decode("ascii", "ignore"))) // 16
    return counted < 0.75 * least
