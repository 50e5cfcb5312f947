"""Calls of the small model, beside the ring. They are reserved, journaled and settled as any other is."""

import asyncio
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from rondel.breaker.call import charge, charge_for_failure
from rondel.breaker.cures import cure_for
from rondel.common.ids import digest
from rondel.common.secrets import Secrets
from rondel.core.calls.messages import Exchange, Preamble, Reply, Said, Text
from rondel.core.calls.question import AtSpendCap, CutOff, SmallQuestion, Unanswered
from rondel.core.costs.budget import Spendable, SpendCap, WorstCase
from rondel.core.costs.money import Tokens
from rondel.core.ending import ABANDONED, reservation, unanswered
from rondel.core.entries import Charge, Fault, SmallModelReplied, SmallModelRequested
from rondel.core.journal import CallJournal
from rondel.core.state import RunState
from rondel.models.draft import Draft
from rondel.models.endpoint import Endpoint
from rondel.models.failure import ModelFailure
from rondel.models.sizes import after_refusal
from rondel.models.watch import Watch

# A call may take this share of what its run has left. The rest is for the run's answer.
_SHARE = Decimal("0.25")
# A model that reasons spends its output on that first. Inside a run, there is time for no more than this.
_ROOM_TO_REASON = 1024
_ROOM_IN_A_JOB = 8192
_LOCAL_PATIENCE = 12
# These refuse the key, the account or the model, and say nothing of the question.
_CAN_BE_MENDED = (401, 402, 403, 404, 429)


class _Try(NamedTuple):
    least_output: int
    output: int  # A spend cap may lower it, as far as `least_output`.
    may_grow: bool
    native_schema: bool = True


@dataclass(frozen=True)
class SmallModel:
    """An `Ask`, which tries each model in turn, and gives each `seconds`."""

    journal: CallJournal
    endpoints: Sequence[Endpoint]
    caps: Sequence[SpendCap]
    secrets: Secrets
    seconds: float

    async def __call__(self, question: SmallQuestion) -> str:
        journal, key = self.journal, digest(question.purpose, question.text)
        for request in list(journal.state.small_requests.values()):
            if request.job == journal.job:  # Its worker died.
                journal.add(unanswered(request, ABANDONED, reservation(request)))
        # An answer that was journaled before a crash is not paid for again.
        if key in journal.state.small_answers:
            return journal.state.small_answers[key]
        failure = Unanswered("A scripted model answers only the ring.")
        try:
            for endpoint in (one for one in self.endpoints if not one.is_scripted):
                try:
                    return await self._attempt(
                        endpoint, question, key, _first_try(endpoint, question, journal)
                    )
                except Unanswered as error:
                    failure = failure if failure.transient else error
            raise failure
        finally:
            # Inside a run, the entries share their write with whatever comes next.
            if journal.job and not _is_cancelled():
                await journal.flush()

    async def _attempt(self, endpoint: Endpoint, question: SmallQuestion, key: str, how: _Try) -> str:
        journal, draft = self.journal, _draft(endpoint, question)
        seconds = self.seconds * (_LOCAL_PATIENCE if endpoint.is_local else 1)
        if not journal.job:
            seconds = min(seconds, journal.state.seconds_left(time.time()) * float(_SHARE))
        deadline = asyncio.get_running_loop().time() + seconds
        tokens, usd = await self._reserve(endpoint, draft, question, how, deadline)
        request = SmallModelRequested(
            purpose=question.purpose,
            key=key,
            model=endpoint.name,
            tokens=tokens,
            usd=usd,
            job=journal.job,
            text=question.text,
        )
        journal.add(request)
        await journal.flush()

        def failed(why: str, cost: Charge, *, transient: bool = False) -> Unanswered:
            journal.add(unanswered(request, why, cost))
            return Unanswered(why, transient=transient)

        def applies(fault: Fault) -> bool:
            return fault == "schema" and how.native_schema and draft.can_enforce_schema()

        body = draft.body(tokens.output, native_schema=how.native_schema)
        try:
            async with asyncio.timeout_at(deadline), endpoint.throttle.place(journal.state.identity.person):
                reply, used, _ = await endpoint.send(body, lambda _: None, Watch(tokens.output))
        except TimeoutError:
            why = f"{endpoint.name} gave no answer in {seconds:.3g} seconds."
            raise failed(why, reservation(request), transient=True) from None
        except ModelFailure as failure:
            why = self.secrets.redact(failure.message)[:1500]
            transient = failure.fault == "transient" or failure.status in _CAN_BE_MENDED
            error = failed(why, charge_for_failure(endpoint, request, failure), transient=transient)
            match cure_for(failure, endpoint, tokens.output, applies):
                case "schema":
                    how = how._replace(native_schema=False)
                case "output":
                    how = how._replace(output=after_refusal(tokens.output), may_grow=False)
                case _:
                    raise error from None
            return await self._attempt(endpoint, question, key, how)
        cost = charge(endpoint, request, used)
        if reply.stop != "end":
            error = failed(f"The answer of {endpoint.name} was {reply.stop.replace('_', ' ')}.", cost)
            # An answer that ran on would only run on further.
            spent_on_reasoning = used and used.output - len(reply.text) > how.output / 2
            if reply.stop != "cut_off" or not how.may_grow or not spent_on_reasoning:
                raise CutOff(str(error), reply.answer) if reply.stop == "cut_off" else error
            more = endpoint.model.max_output_tokens or min(4 * how.output, (endpoint.window or 10**6) // 2)
            how = how._replace(least_output=how.output + 1, output=more, may_grow=False)
            return await self._attempt(endpoint, question, key, how)
        journal.add(
            SmallModelReplied(purpose=question.purpose, key=key, job=journal.job, text=reply.answer, **cost)
        )
        return reply.answer

    async def _reserve(
        self, endpoint: Endpoint, draft: Draft, question: SmallQuestion, how: _Try, deadline: float
    ) -> tuple[Tokens, Decimal | None]:
        bound = draft.size + draft.schema_size + endpoint.wire.framing[bool(question.schema)]
        output = how.output
        rates = endpoint.tariff.dearest(bound, time.time())
        usd = rates and bound * rates[0] + output * rates[1]
        if not self.journal.job and not _affords(self.journal.state, bound + output, usd):
            raise Unanswered("The run's budget has no room for it.")

        def plan(spendable: Spendable) -> tuple[bool, WorstCase]:
            nonlocal output, usd
            left = min((one for one in (spendable.usd, spendable.batch_usd) if one is not None), default=None)
            if left is not None and rates and rates[1]:
                affordable = int((left - bound * rates[0]) // rates[1])
                output = min(how.output, max(how.least_output, affordable))
                usd = bound * rates[0] + output * rates[1]
            worst = WorstCase(usd or Decimal(0), bound + output)
            fits = spendable.covers(worst) and (usd is not None or left is None)
            return fits, worst if fits else WorstCase()

        while (self.caps or self.journal.state.batch) and not (
            fits := await self.journal.hold(self.caps, plan)
        ):
            if fits is False or asyncio.get_running_loop().time() > deadline:
                # A job can wait for the cap's next day or month.
                is_transient = fits is None or bool(self.journal.job)
                raise AtSpendCap("A spend cap leaves no room for it.", transient=is_transient)
            await asyncio.sleep(random.uniform(0.02, 0.2))
        return Tokens(bound, output), usd


def _first_try(endpoint: Endpoint, question: SmallQuestion, journal: CallJournal) -> _Try:
    least = min(endpoint.max_output, question.most_output + _ROOM_TO_REASON * (not endpoint.is_local))
    if endpoint.is_local or not journal.job:
        return _Try(least, least, may_grow=False)
    output = min(endpoint.max_output, question.most_output + _ROOM_IN_A_JOB)
    return _Try(least, output, may_grow=output != endpoint.model.max_output_tokens)


def _is_cancelled() -> bool:
    return bool((task := asyncio.current_task()) and task.cancelling())


def _affords(state: RunState, tokens: int, usd: Decimal | None) -> bool:
    budget, usage = state.budget, state.usage
    if state.tokens_left is not None and tokens > _SHARE * state.tokens_left:
        return False
    return budget.usd is None or (
        usd is not None and usage.usd is not None and usd <= _SHARE * (budget.usd - usage.usd)
    )


def _draft(endpoint: Endpoint, question: SmallQuestion) -> Draft:
    draft = endpoint.draft(Preamble(question.instructions, [], question.schema))
    for said, answer in question.examples:
        draft.extend([Said(said), Exchange(Reply("", (Text(answer),)))])
    draft.extend([Said(question.text)])
    return draft
