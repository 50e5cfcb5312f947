"""Step 4: journal the reservation, send the request, and settle against what the provider reports."""

import asyncio
import logging
import time
from typing import Protocol

from rondel.breaker.attempts import Attempt, failures_of, wait_after
from rondel.breaker.cures import cure_for
from rondel.breaker.reserve import Reservation
from rondel.common.secrets import Secrets
from rondel.core import ending
from rondel.core.costs.money import Tokens
from rondel.core.entries import Charge, Fault, ModelFailed, ModelReplied, ModelRequested, Reserved
from rondel.core.journal import Journal
from rondel.core.state import RunState
from rondel.models.advice import RATE_LIMITED
from rondel.models.draft import Draft
from rondel.models.endpoint import Endpoint
from rondel.models.failure import ModelFailure
from rondel.models.watch import Watch
from rondel.models.wires.reader import Received

log = logging.getLogger("rondel")

_LONGEST_ERROR = 1500
# Rate limits are by the minute, so one that lets nothing through for longer is another kind of limit.
_LONGEST_RATE_LIMIT = 65


class CallListener(Protocol):
    def on_text(self, text: str) -> None: ...

    def on_reply(self) -> None:
        """The reply has come whole."""

    def can_shed(self, fault: Fault) -> bool:
        """Whether the conversation has anything to leave out for this fault."""


class ModelCall:
    """One attempt."""

    _request: ModelRequested

    def __init__(
        self,
        journal: Journal,
        attempt: Attempt,
        draft: Draft,
        reservation: Reservation,
        caller: CallListener,
        secrets: Secrets,
    ) -> None:
        self._journal, self._state, self._caller, self._secrets = journal, journal.state, caller, secrets
        self._attempt, self._draft, self._reservation = attempt, draft, reservation
        self._endpoint, self._place = attempt.endpoint, attempt.place
        has_schema = draft.preamble.schema is not None
        self._native_schema = has_schema and self._place not in self._state.refuse_schema
        self._first_token: float | None = None

    async def make(self, *, tools_off: bool) -> bool:
        """Its outcome is then in the journal, not yet flushed. False if the run's time ran out first."""
        throttle, who, output = self._endpoint.throttle, self._state.identity.person, self._reservation.output
        if not (await throttle.take(who) or await self._wait_for_place()):
            return False
        try:
            body = self._draft.body(output, tools_off=tools_off, native_schema=self._native_schema)
            self._note_request(tools_off)
            await self._journal.flush()
            watch = Watch(output, self._attempt.patience)
            try:
                async with asyncio.timeout(self._state.seconds_left(time.time())):
                    received = await self._endpoint.send(body, self._heard, watch)
            except TimeoutError:
                ending.abandon_calls(self._journal)
                return False
            except ModelFailure as failure:
                failure.fault = cure_for(failure, self._endpoint, output, self._has_cure_for)
                self._journal.add(_failed(self._state, self._attempt, self._request, failure, self._secrets))
            else:
                self._note_reply(body, received)
            return True
        finally:
            throttle.leave(who)

    async def _wait_for_place(self) -> bool:
        """It comes before the request is journaled, so that a call never sent is never charged."""
        await self._journal.flush()
        try:
            async with asyncio.timeout(self._state.seconds_left(time.time())):
                await self._endpoint.throttle.wait_for_place(self._state.identity.person)
        except TimeoutError:
            return False
        return True

    def _note_request(self, tools_off: bool) -> None:
        reservation = self._reservation
        self._request = ModelRequested(
            model=self._endpoint.name,
            size=self._draft.size,
            tokens=Tokens(reservation.input, reservation.output),
            usd=reservation.usd,
            place=self._place,
            last=reservation.last,
            lowered=reservation.lowered,
            tools_off=tools_off,
        )
        self._journal.add(self._request)

    def _heard(self, text: str) -> None:
        if text and self._first_token is None:
            self._first_token = round(self._state.unstepped(time.time()) - self._request.at, 3)
        self._caller.on_text(text)

    def _has_cure_for(self, fault: Fault) -> bool:
        if fault == "schema":
            return self._native_schema and self._draft.can_enforce_schema(tools_off=self._request.tools_off)
        return self._draft.has_images if fault == "images" else self._caller.can_shed(fault)

    def _note_reply(self, body: bytes, received: Received) -> None:
        state, endpoint, draft, request = self._state, self._endpoint, self._draft, self._request
        self._caller.on_reply()
        was_refused_more = self._place in state.refused_output and not request.lowered
        endpoint.sizes.answered(draft.size, request.tokens.output, was_refused_more=was_refused_more)
        reply, tokens, raw_usage = received
        cut = bool(tokens and not state.input_cut and _looks_cut(body, tokens.input, endpoint.name))
        if tokens and not (cut or state.input_cut or request.tools_off):
            draft.counted(tokens.input)
        replied = ModelReplied(
            stop=reply.stop,
            legs=len(reply.calls),
            first_token=self._first_token,
            input_cut=cut,
            flags=["images_dropped"] * draft.lacks_images + ["context_dropped"] * cut,
            parts=reply.parts,
            raw_usage=raw_usage,
            **charge(endpoint, request, tokens),
        )
        self._journal.add(replied)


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
    outside_ascii = 0 if body.isascii() else len(body) - len(body.decode("ascii", "ignore"))
    least = len(body.split()) + outside_ascii // 16
    if cut := counted < 0.75 * least:
        log.warning(
            "%s counted only %d input tokens in a request of %d bytes, so it probably cut the prompt short. "
            "Raise the server's context length, and set the model's context_window to match.",
            *(model, counted, len(body)),
        )
    return cut
