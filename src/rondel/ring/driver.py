"""The one loop. It takes a claimed run to its commit, writing each thing down before acting on it.

     1 trigger    store/journals/runs.py: submit             7 execute    _execute
     2 context    _ask, with context.py             8 return     _finish
     3 breaker    _ask, with breaker/reserve.py     9 final      _validate
     4 model      _ask, with breaker/call.py       10 validate   _validate, with validate.py
     5 decide     drive, with decide.py            11 commit     _end, and the last flush
     6 dispatch   _dispatch, with dispatch.py and gate.py

A turn's stages 1 to 6 come before, in begin.py. What a fork does otherwise is in fork.py.
The driver keeps nothing that the journal lacks, so resuming after a crash is no special case.
"""

import asyncio
import contextlib
import random
import time
from typing import Any

from rondel.breaker import attempts
from rondel.breaker.call import call_model
from rondel.breaker.reserve import Reservation, reserve_within
from rondel.common.errors import ConfigError
from rondel.common.ids import new_id
from rondel.core.budget import Cap
from rondel.core.ending import End, Finished, child_result
from rondel.core.state import Leg, Pass, RunState
from rondel.guard.outgoing import Guard
from rondel.ring import delegate, fork, results
from rondel.ring.begin import begin
from rondel.ring.context import Context
from rondel.ring.crew import Crew
from rondel.ring.decide import Ask, Dispatch, Validate, Wait, decide
from rondel.ring.dispatch import Ready, dispatch
from rondel.ring.gate import Gated
from rondel.ring.validate import Malformed, validate
from rondel.settings.tools.sub_agent import SubAgent
from rondel.store.journals.writer import Journal
from rondel.store.work import leases
from rondel.turn import guard_out
from rondel.turn.session import answer_of

_WAIT_FOR_OTHERS = (0.02, 0.2)
_UNCITED = "The answer cites no source that you were shown. Cite the marker of each one that supports it."


class Driver:
    _context: Context

    def __init__(self, journal: Journal, crew: Crew, draining: asyncio.Event) -> None:
        self._journal = journal
        self._state = journal.state
        self._crew = crew
        self._draining = draining

    async def drive(self) -> None:
        """Returns when the run has ended or waits, or, if the worker is draining, before a call or a leg."""
        try:
            self._crew = self._crew.serving(self._state.identity.tenant)
            begun = await self._begin()
        except ConfigError as error:  # It came by a way that knows no settings, or they have changed.
            begun = End("failed", error=str(error))
        if isinstance(begun, End):
            await self._journal.end(begun)
        else:
            self._context = begun
            self._crew = self._crew._replace(tier=self._state.packed and self._state.packed.data["tier"])
        while self._state.status == "running":
            match decide(self._state, time.time()):  # Step 5
                case Ask() | Dispatch() if self._draining.is_set():
                    break
                case Ask():
                    await self._ask()
                case Dispatch(legs):
                    await self._execute(await self._dispatch(legs))
                case Wait():
                    await self._journal.wait()
                case Validate(final):
                    await self._validate(final)
                case End() as end:
                    await self._end(end)
        await self._journal.flush()

    async def _begin(self) -> Context | End:
        if self._state.fork:
            self._crew = await fork.crew_for(self._journal, self._crew)
        return await begin(self._journal, self._crew)

    async def _ask(self) -> None:
        """Steps 2 to 4: one attempt at a model call, or whatever must come before one."""
        state, context = self._state, self._context
        if self._recover():
            return None
        attempt = attempts.next_attempt(state, self._crew.endpoints, time.time())
        if attempt is None:
            return await self._end(End("failed", error=attempts.why_none(state)))
        if attempt.wait:
            return await self._pause(attempt.wait)

        if self._shed(context.shedding(attempt.place, attempt.endpoint, overflowed=False)):
            return None
        draft = context.draft(attempt.place, attempt.endpoint)  # Step 2

        caps = self._crew.spend_caps(self._journal.claim.run)
        reservation = await reserve_within(caps, self._journal, attempt.endpoint, draft)  # Step 3
        if reservation is None:
            return await self._pause(random.uniform(*_WAIT_FOR_OTHERS))
        if not isinstance(reservation, Reservation):
            return await self._end(End("stopped", reservation))

        # Such an answer is sent once it has been checked, not while it is written.
        typed = context.pin.schema is not None or self._crew.agent.pin.schema is not None
        held = typed or self._crew.tenant.require_citations
        guard, passes = self._guard(), len(state.passes)
        await call_model(  # Step 4
            self._journal,
            attempt,
            draft,
            reservation,
            tools_off=self._tools_off(reservation.last),
            on_text=lambda text: None if held else self._journal.say(guard.feed(text)),
            on_reply=lambda: self._journal.say(guard.close()),
            secrets=self._crew.secrets,
        )
        if guard.flags and len(state.passes) > passes and state.open_legs:
            self._journal.add("guard.flagged", {"flags": guard.flags})

    def _tools_off(self, last: Cap | None) -> bool:
        # With the tools off, more servers can hold a second try to the schema.
        pin, passes = self._context.pin, self._state.passes
        correcting = pin.schema is not None and passes and passes[-1].problem
        return bool(pin.tools and (last or correcting))

    def _guard(self) -> Guard:
        context = self._context
        return guard_out.guard_for(self._state, context.pin.instructions, self._crew.secrets, context.session)

    def _recover(self) -> bool:
        """Two kinds of rejection are cured by sending less."""
        context = self._context
        failure = self._state.failures[-1] if self._state.failures else None
        if failure and failure.fault == "overflow" and failure.place < len(self._crew.endpoints):
            endpoint = self._crew.endpoints[failure.place]
            return self._shed(context.shedding(failure.place, endpoint, overflowed=True))
        if failure and failure.fault == "reasoning":
            return self._shed(context.without_reasoning())
        return False

    def _shed(self, what: dict[str, object] | None) -> bool:
        if what:
            self._journal.add("context.shed", what)
            self._context.rebuild()
        return bool(what)

    async def _pause(self, seconds: float) -> None:
        await self._journal.flush()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._draining.wait()

    async def _dispatch(self, legs: list[Leg]) -> list[tuple[Leg, Ready]]:
        """Step 6. All are judged before any starts. One that may not run is finished here, or waits."""
        ready = []
        for leg in legs:
            match await self._judge(leg):
                case Ready() as verdict:
                    ready.append((leg, verdict))
                case Gated(data, body):
                    self._journal.add("approval.requested", data, body)
                case Finished() if leg.child and (
                    child := await self._journal.write(delegate.abandon, leg.child)
                ):
                    self._returned(leg, child)
                case Finished() as result:
                    self._finish(leg, result)
        return ready if self._state.seconds_left(time.time()) else []

    async def _judge(self, leg: Leg) -> Ready | Gated | Finished:
        return await dispatch(self._journal, leg, self._context.pin, self._crew)

    async def _execute(self, ready: list[tuple[Leg, Ready]]) -> None:
        """Step 7. The legs run side by side, and each result is journaled as it comes."""
        if not ready:
            return None
        await self._announce(ready)
        running = {self._start(leg, verdict): leg for leg, verdict in ready}
        try:
            while running and (left := self._state.seconds_left(time.time())):
                await asyncio.wait(running, timeout=left, return_when=asyncio.FIRST_COMPLETED)
                for ending in [ending for ending in running if ending.done()]:
                    self._returned(running.pop(ending), ending.result())
                # The last result shares its write with whatever comes next.
                if running:
                    await self._journal.flush()
        finally:
            for ending in running:
                ending.cancel()
        if running:
            await self._end(End("stopped", "seconds"))

    async def _announce(self, ready: list[tuple[Leg, Ready]]) -> None:
        for leg, (tool, _, fingerprint) in ready:
            started = {"leg": leg.id, "tool": tool.name, "effect": tool.effect}
            if not leg.child:
                child = {"child": new_id("run")} if isinstance(tool, SubAgent) else {}
                respelt = {"call": fingerprint} if fingerprint != leg.fingerprint else None
                self._journal.add("leg.started", started | child, respelt)
        await self._journal.flush()

    def _start(self, leg: Leg, ready: Ready) -> asyncio.Future[Any]:
        if isinstance(ready.tool, SubAgent):
            return asyncio.create_task(self._delegate(leg, self._crew.others[ready.tool.agent]))
        return self._crew.executor.start(ready.call, ready.tool.timeout, render=True)

    async def _delegate(self, leg: Leg, crew: Crew) -> RunState:
        """A sub-agent goes round this same loop, until its run ends or waits."""
        journal, siblings = self._journal, sum(bool(one.child) for one in self._state.passes[-1].legs)
        claim = await journal.write(leases.child_claim, *delegate.child_of(self._state, leg, crew, siblings))
        if not claim.state.ended:
            await Driver(Journal(journal.db, claim, journal.listener), crew, self._draining).drive()
        return claim.state

    def _returned(self, leg: Leg, ending: Any) -> None:
        if not isinstance(ending, RunState):
            self._finish(leg, results.result_of(leg, ending, self._crew))
        elif ending.ended:
            result = child_result(ending)
            self._finish(leg, result._replace(text=answer_of(ending)) if ending.citations else result)
        elif ending.status == "waiting":
            so_far = {
                "leg": leg.id,
                "via": leg.child,
                "flags": list(ending.flags),
                "usage": ending.usage.to_json(),
            }
            for asked in ending.asked.values():
                self._journal.add("approval.requested", asked.data | so_far, asked.body)

    def _finish(self, leg: Leg, result: Finished) -> None:
        """Step 8. Results, errors, time-outs and denials all go back to the model as data."""
        results.finish(self._journal, leg, result, self._crew)
        self._context.images |= result.images

    async def _validate(self, final: Pass) -> None:
        """Steps 9 and 10. A malformed answer goes back for another pass, and never becomes an output."""
        guard = self._guard()
        verdict = validate(final.reply, self._context.pin, self._crew.agent, guard)
        if guard.flags:
            self._journal.add("guard.flagged", {"flags": guard.flags})
        if isinstance(verdict, Malformed):
            self._journal.add("answer.rejected", {}, {"problem": self._crew.secrets.redact(verdict.problem)})
            return
        if self._crew.tenant.require_citations and not guard.cited:
            self._journal.add("answer.rejected", {"uncited": True}, {"problem": _UNCITED})
            return
        instructions = self._context.pin.instructions
        citations = guard_out.citations(self._state, guard.cited, instructions, self._crew.secrets)
        end = End("done", final.last, verdict.output, source=verdict.source, citations=citations)
        if final.reply.stop == "cut_off":
            end = end._replace(reason=final.lowered or final.last, flags=("cut_off",))
        await self._end(end)

    async def _end(self, end: End) -> None:
        """Step 11. The write that stores the end also updates the thread, adds the jobs and lets go."""
        # A refusal is in the model's own words.
        if end.status == "refused" and end.error:
            end = end._replace(error=self._guard().text(end.error))
        await self._journal.end(end)
