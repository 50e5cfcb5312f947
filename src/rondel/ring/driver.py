"""The one loop. It takes a claimed run to its commit, writing each thing down before acting on it.

     1 trigger    store/runs.py: submit             7 execute    _execute
     2 context    _ask, with context.py             8 return     _finish
     3 breaker    _ask, with breaker/reserve.py     9 final      _validate
     4 model      _ask, with breaker/call.py       10 validate   _validate, with validate.py
     5 decide     drive, with decide.py            11 commit     _end, and the last flush
     6 dispatch   _dispatch, with dispatch.py

The driver keeps nothing that the journal lacks, so resuming after a crash is no special case.
"""

import asyncio
import contextlib
import logging
import time
import traceback

from rondel.breaker import attempts
from rondel.breaker.call import call_model
from rondel.breaker.reserve import Reservation, reserve
from rondel.core import limits
from rondel.core.ending import End, abandon_call, end_run, interruption
from rondel.core.errors import OutcomeUnknown, ToolError
from rondel.core.files import Output
from rondel.core.state import Leg, Pass
from rondel.models.wire import OnText
from rondel.ring.context import Context
from rondel.ring.crew import Crew
from rondel.ring.decide import Ask, Dispatch, Validate, decide
from rondel.ring.dispatch import Finished, Ready, dispatch
from rondel.ring.validate import Malformed, validate
from rondel.store import journal as stored
from rondel.store.database import Database
from rondel.store.leases import Claim
from rondel.store.writer import Journal
from rondel.tools.execute import Ending, Raised, Returned
from rondel.tools.results import describe_error, render

log = logging.getLogger("rondel")


class Driver:
    def __init__(
        self,
        db: Database,
        claim: Claim,
        journal: Journal,
        crew: Crew,
        on_text: OnText,
        draining: asyncio.Event,
    ) -> None:
        self._db = db
        self._claim = claim
        self._journal = journal
        self._state = journal.state
        self._crew = crew
        self._on_text = on_text
        self._draining = draining

    async def drive(self) -> None:
        """Returns when the run has ended, or, if the worker is draining, before the next call or leg."""
        context = await self._begin()
        while not self._state.ended:
            match decide(self._state, time.time()):  # Step 5
                case Ask() | Dispatch() if self._draining.is_set():
                    break
                case Ask():
                    await self._ask(context)
                case Dispatch(legs):
                    await self._execute(await self._dispatch(legs, context))
                case Validate(final):
                    self._validate(final, context)
                case End() as end:
                    self._end(end)
        await self._journal.flush()

    async def _begin(self) -> Context:
        """The first claim pins what the run will see, so that a deploy cannot change it under the model."""
        state, journal, agent, run = self._state, self._journal, self._crew.agent, self._claim.run
        pin = (await self._crew.toolbox.kit()).pin
        if state.pin is None:
            journal.keep_pin(pin)
            journal.add(
                "run.started",
                {
                    "pin": pin.hash,
                    "turns": [self._claim.turns.start, self._claim.turns.stop],
                    "budget": agent.budget.to_json(),
                    "output_retries": agent.output_retries,
                },
            )
        else:
            journal.add("run.resumed", {})
            journal.keep(abandon_call(state))
            if state.pin != pin.hash:
                pin = await self._db.read(stored.read_pin, run, state.pin)
        history = await self._db.read(stored.read_turns, run, state.turns) if state.turns else {}
        return Context(pin, state, history)

    async def _ask(self, context: Context) -> None:
        """Steps 2 to 4: one attempt at a model call, or whatever must come before one."""
        state = self._state
        if self._recover(context):
            return None
        attempt = attempts.next_attempt(state, self._crew.endpoints, time.time())
        if attempt is None:
            return self._end(End("failed", error=attempts.why_none(state)))
        if attempt.wait:
            return await self._pause(attempt.wait)

        if self._shed(context, context.shedding(attempt.place, attempt.endpoint, overflowed=False)):
            return None
        draft = context.draft(attempt.place, attempt.endpoint)  # Step 2

        reservation = reserve(state, attempt.endpoint, draft, time.time())  # Step 3
        if not isinstance(reservation, Reservation):
            return self._end(End("stopped", reservation))

        # With the tools off, more servers can hold a second try to the schema.
        structured = context.pin.schema is not None
        correcting = structured and bool(state.passes and state.passes[-1].problem)
        await call_model(  # Step 4
            self._journal,
            attempt,
            draft,
            reservation,
            tools_off=bool(context.pin.tools and (reservation.last or correcting)),
            # Structured output is sent once it is valid, not while it is written.
            on_text=(lambda _: None) if structured else self._on_text,
            secrets=self._crew.secrets,
        )

    def _recover(self, context: Context) -> bool:
        """Two kinds of rejection are cured by sending less."""
        failure = self._state.failures[-1] if self._state.failures else None
        if failure and failure.fault == "overflow" and failure.place < len(self._crew.endpoints):
            endpoint = self._crew.endpoints[failure.place]
            return self._shed(context, context.shedding(failure.place, endpoint, overflowed=True))
        if failure and failure.fault == "reasoning":
            return self._shed(context, context.without_reasoning())
        return False

    def _shed(self, context: Context, what: dict[str, object] | None) -> bool:
        if what:
            self._journal.add("context.shed", what)
            context.rebuild()
        return bool(what)

    async def _pause(self, seconds: float) -> None:
        await self._journal.flush()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._draining.wait()

    async def _dispatch(self, legs: list[Leg], context: Context) -> list[tuple[Leg, Ready]]:
        """Step 6. All are judged before any starts, and a leg that may not run is finished here."""
        ready = []
        for leg in legs:
            verdict = await dispatch(self._journal, leg, context.pin, self._crew)
            if isinstance(verdict, Ready):
                ready.append((leg, verdict))
            else:
                self._finish(leg, verdict)
        return ready if self._state.seconds_left(time.time()) else []

    async def _execute(self, ready: list[tuple[Leg, Ready]]) -> None:
        """Step 7. The legs run side by side, and each result is journaled as it comes."""
        if not ready:
            return None
        for leg, (tool, _) in ready:
            self._journal.add("leg.started", {"leg": leg.id, "tool": tool.name, "effect": tool.effect})
        await self._journal.flush()

        running = {self._crew.executor.start(call, tool.timeout): leg for leg, (tool, call) in ready}
        try:
            while running:
                left = self._state.seconds_left(time.time())
                await asyncio.wait(running, timeout=left, return_when=asyncio.FIRST_COMPLETED)
                done = [ending for ending in running if ending.done()]
                if not done:
                    return self._end(End("stopped", "seconds"))
                for ending in done:
                    leg = running.pop(ending)
                    self._finish(leg, self._result(leg, ending.result()))
                # The last result shares its write with whatever comes next.
                if running:
                    await self._journal.flush()
        finally:
            for ending in running:
                ending.cancel()

    def _result(self, leg: Leg, ending: Ending) -> Finished:
        if isinstance(ending, Returned):
            return Finished(
                "ok", render(ending.value.value if isinstance(ending.value, Output) else ending.value)
            )
        if not isinstance(ending, Raised):
            return Finished(*interruption(leg, f"the time-out of {ending.seconds:g} seconds passed"))
        if isinstance(ending.error, OutcomeUnknown):
            return Finished(*interruption(leg, str(ending.error).rstrip(".") or "the connection broke"))
        if log.isEnabledFor(logging.DEBUG):
            log.debug("%s", self._crew.secrets.redact("".join(traceback.format_exception(ending.error))))
        return Finished(
            "declined" if isinstance(ending.error, ToolError) else "error", describe_error(ending.error)
        )

    def _finish(self, leg: Leg, result: Finished) -> None:
        """Step 8. Results, errors, time-outs and denials all go back to the model as data."""
        text = self._crew.secrets.redact(result.text)
        if len(text) > limits.RESULT_CHARS:
            text = f"{text[: limits.RESULT_CHARS]}\n[Cut at {limits.RESULT_CHARS:,} characters.]"
        # A pass's results share a window's worth of characters, which is about a third of its tokens.
        share = [one.window // len(self._state.passes[-1].legs) for one in self._crew.endpoints if one.window]
        shown = max(100, min([self._crew.agent.max_result_chars, *share]))
        data = {"leg": leg.id, "outcome": result.outcome}
        self._journal.add(
            "leg.finished", data | {"shown": shown} if len(text) > shown else data, {"text": text}
        )

    def _validate(self, final: Pass, context: Context) -> None:
        """Steps 9 and 10. A malformed answer goes back for another pass, and never becomes an output."""
        verdict = validate(final.reply, context.pin, self._crew.agent)
        if isinstance(verdict, Malformed):
            self._journal.add("answer.rejected", {}, {"problem": self._crew.secrets.redact(verdict.problem)})
        elif final.reply.stop == "cut_off":
            self._end(End("done", final.lowered or final.last, verdict.output, flags=("cut_off",)))
        else:
            self._end(End("done", final.last, verdict.output, source=verdict.source))

    def _end(self, end: End) -> None:
        """Step 11. The flush that stores these entries also updates the thread and lets go of it."""
        self._journal.keep(end_run(self._state, end))
