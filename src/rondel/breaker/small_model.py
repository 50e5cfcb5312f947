"""Calls of the small model, beside the ring. They are reserved, journaled and settled as any other is."""

import asyncio
import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Protocol, TypeVar

from rondel.breaker.call import charge, charge_for_failure
from rondel.common.ids import digest
from rondel.common.secrets import Secrets
from rondel.core.ending import reservation
from rondel.core.journal import Entry, EntryType
from rondel.core.messages import Exchange, Preamble, Reply, Said, Text
from rondel.core.money import usd_to_json
from rondel.core.question import Question, Unanswered
from rondel.core.state import RunState
from rondel.models.draft import Draft
from rondel.models.endpoint import Endpoint
from rondel.models.failure import ModelFailure
from rondel.settings.spend import SpendCap

T = TypeVar("T")

# Of what a run has left. The rest is for its answer.
_SHARE = Decimal("0.25")
# A model that reasons spends its output on that first.
_ROOM_TO_REASON = 1024
_LOCAL_PATIENCE = 12


class Books(Protocol):
    """Where an aside is written: a running run's journal, or that of an ended run by one of its jobs."""

    state: RunState
    job: str

    def add(self, type: EntryType, data: dict[str, Any], body: dict[str, Any] | None = None) -> Entry: ...

    async def flush(self) -> None: ...

    async def hold(
        self, caps: Sequence[SpendCap], plan: Callable[[Decimal], tuple[T, Decimal]]
    ) -> T | None: ...


@dataclass(frozen=True)
class SmallModel:
    """An `Ask`. It tries each model once, and gives each `seconds`."""

    books: Books
    endpoints: Sequence[Endpoint]
    caps: Sequence[SpendCap]
    secrets: Secrets
    seconds: float

    async def __call__(self, question: Question) -> str:
        books, key = self.books, digest(question.purpose, question.text)
        for request in list(books.state.open_asides.values()):
            if request.data.get("job", "") == books.job:  # Its worker died.
                self._settle(request, "aside.failed", reservation(request), "The call was abandoned.")
        # An answer that was journaled before a crash is not paid for again.
        if key in books.state.asides:
            return books.state.asides[key]
        failure = Unanswered("A scripted model answers only the ring.")
        try:
            for endpoint in (one for one in self.endpoints if not one.is_scripted):
                try:
                    return await self._attempt(endpoint, question, key, native_schema=True)
                except Unanswered as error:
                    failure = failure if failure.transient else error
            raise failure
        finally:
            # Inside a run, the entries share their write with whatever comes next.
            if books.job and not _is_cancelled():
                await books.flush()

    async def _attempt(self, endpoint: Endpoint, question: Question, key: str, *, native_schema: bool) -> str:
        books, draft = self.books, _draft(endpoint, question)
        seconds = self.seconds * (_LOCAL_PATIENCE if endpoint.is_local else 1)
        if not books.job:
            seconds = min(seconds, books.state.seconds_left(time.time()) * float(_SHARE))
        deadline = asyncio.get_running_loop().time() + seconds
        asked = {
            "purpose": question.purpose,
            "key": key,
            **await self._reserve(endpoint, draft, question, deadline),
        }
        request = books.add(
            "aside.requested", asked | ({"job": books.job} if books.job else {}), {"text": question.text}
        )
        await books.flush()

        body = draft.body(asked["tokens"][1], native_schema=native_schema)
        try:
            async with asyncio.timeout_at(deadline), endpoint.throttle.place():
                reply, tokens, _ = await endpoint.send(body, lambda _: None)
        except TimeoutError:
            why = f"{endpoint.name} gave no answer in {seconds:.3g} seconds."
            raise self._settle(request, "aside.failed", reservation(request), why, transient=True) from None
        except ModelFailure as failure:
            cost, why = (
                charge_for_failure(endpoint, request, failure),
                self.secrets.redact(failure.message)[:1500],
            )
            unanswered = self._settle(
                request, "aside.failed", cost, why, transient=failure.fault == "transient"
            )
            if failure.fault == "schema" and native_schema and question.schema:
                return await self._attempt(endpoint, question, key, native_schema=False)
            raise unanswered from None
        if reply.stop != "end":
            why = f"The answer of {endpoint.name} was {reply.stop.replace('_', ' ')}."
            raise self._settle(request, "aside.failed", charge(endpoint, request, tokens), why)
        self._settle(request, "aside.replied", charge(endpoint, request, tokens), reply.answer)
        return reply.answer

    async def _reserve(
        self, endpoint: Endpoint, draft: Draft, question: Question, deadline: float
    ) -> dict[str, Any]:
        bound = draft.size + draft.schema_size + endpoint.wire.framing[bool(question.schema)]
        output = min(endpoint.max_output, question.most_output + _ROOM_TO_REASON * (not endpoint.is_local))
        rates = endpoint.tariff.dearest(bound, time.time())
        usd = rates and bound * rates[0] + output * rates[1]
        if not self.books.job and not _affords(self.books.state, bound + output, usd):
            raise Unanswered("The run's budget has no room for it.")

        def plan(left: Decimal) -> tuple[bool, Decimal]:
            return (True, usd) if usd is not None and usd <= left else (False, Decimal(0))

        while self.caps and not (fits := await self.books.hold(self.caps, plan)):
            if fits is False or asyncio.get_running_loop().time() > deadline:
                raise Unanswered("A spend cap leaves no room for it.", transient=fits is None)
            await asyncio.sleep(random.uniform(0.02, 0.2))
        return {"model": endpoint.name, "tokens": [bound, output], "usd": usd_to_json(usd)}

    def _settle(
        self, request: Entry, type: EntryType, cost: dict[str, Any], text: str, *, transient: bool = False
    ) -> Unanswered:
        which = {name: request.data[name] for name in ("purpose", "key", "job") if name in request.data}
        self.books.add(type, which | cost, {"text": text})
        return Unanswered(text, transient=transient)


def _is_cancelled() -> bool:
    return bool((task := asyncio.current_task()) and task.cancelling())


def _affords(state: RunState, tokens: int, usd: Decimal | None) -> bool:
    budget, usage = state.budget, state.usage
    if budget.tokens is not None and tokens > _SHARE * (
        budget.tokens - usage.input_tokens - usage.output_tokens
    ):
        return False
    return budget.usd is None or (
        usd is not None and usage.usd is not None and usd <= _SHARE * (budget.usd - usage.usd)
    )


def _draft(endpoint: Endpoint, question: Question) -> Draft:
    draft = endpoint.draft(Preamble(question.instructions, [], question.schema))
    for said, answer in question.examples:
        draft.extend([Said(said), Exchange(Reply("", (Text(answer),)))])
    draft.extend([Said(question.text)])
    return draft
