"""The one loop. It takes a claimed run to its commit, writing each thing down before acting on it.

     1 trigger    intake/submission.py               7 execute    _execute
     2 context    ask.py, with context.py            8 return     _finish, with results.py
     3 breaker    ask.py, with breaker/reserve.py    9 final      _validate
     4 model      ask.py, with breaker/call.py      10 validate   _validate, with validate.py
     5 decide     drive, with decide.py             11 commit     _end, and the last flush
     6 dispatch   _dispatch, with dispatch.py and gate.py

It knows a journal (core/journal.py) and a world (world.py), and nothing else. It keeps nothing that the
journal lacks, so resuming after a crash is no special case.
"""

import asyncio
import contextlib
import time
from collections.abc import Awaitable
from dataclasses import replace
from typing import Any, assert_never

from rondel.common import handles
from rondel.common.ids import new_id
from rondel.core.ending import Finished
from rondel.core.entries import AnswerRejected, ApprovalRequested, GuardFlagged, LegPaused, LegStarted
from rondel.core.journal import End, Journal
from rondel.core.legs import Leg, Pass
from rondel.core.state import RunState
from rondel.core.waits.agent_pause import AgentPaused
from rondel.core.waits.pauses import Pause
from rondel.ring import delegate
from rondel.ring.context import Context
from rondel.ring.decide import CallModel, Dispatch, TakeOver, Validate, Wait, decide
from rondel.ring.legs import outputs, pauses, results
from rondel.ring.legs.gate import Ready
from rondel.ring.legs.untrusted import says_only_choices
from rondel.ring.validate import Malformed, is_silence, validate
from rondel.ring.world import World
from rondel.settings.tools.sub_agent import HandOff, SubAgent
from rondel.tools.execute import Ending
from rondel.turn import guard_out

_Came = Ending | Finished | RunState | Pause  # What a leg that was started can come back with.

_UNCITED = "The answer cites no source that you were shown. Cite the marker of each one that supports it."


class Driver:
    _context: Context

    def __init__(self, journal: Journal, world: World, draining: asyncio.Event) -> None:
        self._journal = journal
        self._state = journal.state
        self._world = world
        self._draining = draining

    async def drive(self) -> None:
        """Returns when the run has ended or waits, or, at a drain or a pause, before a call or a leg."""
        with contextlib.suppress(AgentPaused):
            begun = await self._world.begin()
            if isinstance(begun, End):
                await self._journal.end(begun)
            elif begun:
                self._context = begun
            await self._go_round()
        await self._journal.flush()

    @property
    def _is_leaving(self) -> bool:
        return self._draining.is_set() or self._journal.is_paused

    async def _go_round(self) -> None:
        while self._state.status == "running":
            match action := decide(self._state, time.time()):  # Step 5
                case CallModel() | Dispatch() | TakeOver() if self._is_leaving:
                    break
                case CallModel():
                    if end := await self._world.ask(self._context):  # Steps 2 to 4
                        await self._end(end)
                case Dispatch(legs):
                    await self._execute(await self._dispatch(legs))
                case Wait():
                    await self._journal.wait()
                case TakeOver(agent):
                    if end := await self._world.take_over(agent, self._context):
                        await self._end(end)
                case Validate(final):
                    await self._validate(final)
                case End():
                    await self._end(action)
                case _:
                    assert_never(action)

    async def _dispatch(self, legs: list[Leg]) -> list[tuple[Leg, Ready]]:
        """Step 6. All are judged before any starts. One that may not run is finished here, or waits."""
        ready = []
        for leg in legs:
            match verdict := await self._world.judge(leg, self._context):
                case Ready():
                    ready.append((leg, verdict))
                case ApprovalRequested():
                    self._journal.add(verdict)
                case _:
                    self._returned(leg, verdict)
        return ready if self._state.seconds_left(time.time()) else []

    async def _note_starts(self, ready: list[tuple[Leg, Ready]]) -> None:
        for leg, ((_, tool, _, fingerprint), call, standing) in ready:
            # A sub-agent that goes on while it still has waits needs an entry, to say that it is awake.
            if not leg.child or self._state.is_held(leg):
                child = leg.child or (new_id("run") if isinstance(tool, SubAgent) else None)
                respelt = fingerprint if fingerprint != leg.fingerprint else None
                handle = leg.handle or pauses.new_handle(self._state, tool, call)
                self._journal.add(
                    LegStarted(
                        leg=leg.id,
                        tool=tool.name,
                        effect=tool.effect,
                        child=child,
                        hands_to=tool.agent if isinstance(tool, HandOff) else None,
                        reads_untrusted=tool.untrusted,
                        standing=standing,
                        wait=handle and handles.wait_of(handle),
                        handle=handle,
                        call=respelt,
                    )
                )
        await self._journal.flush()

    async def _execute(self, ready: list[tuple[Leg, Ready]]) -> None:
        """Step 7. The legs run side by side, and each result is journaled as it comes."""
        if not ready:
            return None
        await self._note_starts(ready)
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

    def _start(self, leg: Leg, ready: Ready) -> asyncio.Future[Any]:
        ending = self._world.start(leg, ready, self._context)
        if not self._world.code.reviews(self._world.policy.agent, leg):
            return ending
        reviewed = asyncio.ensure_future(self._reviewed(ready, ending))
        reviewed.add_done_callback(lambda _: ending.cancel())
        return reviewed

    async def _reviewed(self, ready: Ready, ending: Awaitable[_Came]) -> _Came:
        """The `after_leg` hooks see a result before it is stored."""
        result = self._result(ready.checked.leg, await ending)
        if not isinstance(result, Finished):
            return result
        return await self._world.code.after_leg(self._world.policy.agent, ready.checked, result)

    def _result(self, leg: Leg, ending: _Came) -> Finished | RunState | Pause:
        """A state is that of a sub-agent that has not ended."""
        if isinstance(ending, RunState):
            return delegate.result_of(leg, ending) if ending.ended else ending
        if isinstance(ending, Finished | Pause):
            return ending
        return pauses.asked_for(leg, ending) or results.result_of(leg, ending, self._world.policy.secrets)

    def _returned(self, leg: Leg, ending: _Came) -> None:
        if isinstance(ending := self._result(leg, ending), Finished):
            self._finish(leg, ending)
        elif isinstance(ending, Pause):
            pause = pauses.guarded(ending, self._state, self._context, self._world.policy)
            entry = pauses.entry_for(pause, leg.id, leg.call.name, self._world.policy)
            files = outputs.admit_new(entry, pause.attached, self._state, self._world.policy.secrets)
            self._journal.add(entry)
            self._journal.keep(files=files)
        elif ending.status == "waiting":
            waits: dict[str, ApprovalRequested | LegPaused] = {**ending.waits, **ending.pauses}
            known = self._state.waits.keys() | self._state.pauses.keys()
            for asked in (asked for id, asked in waits.items() if id not in known):
                self._journal.add(
                    replace(asked, leg=leg.id, via=leg.child, flags=ending.shared_flags, usage=ending.usage)
                )

    def _finish(self, leg: Leg, result: Finished) -> None:
        """Step 8. Results, errors, time-outs and denials all go back to the model as data."""
        results.finish(self._journal, result, self._world.policy, self._world.window(leg))
        self._context.history.images.update(result.images)

    async def _validate(self, final: Pass) -> None:
        """Steps 9 and 10. A malformed answer goes back for another pass, and never becomes an output."""
        if is_silence(final.reply, self._state, self._context.preamble):
            return await self._end(End("done", final.last, "", flags=("silent",)))
        agent, tenant, secrets = self._world.policy
        guard, preamble = await self._context.guard(secrets), self._context.preamble
        verdict = validate(final.reply, preamble, agent, guard, self._state.terms.schema)
        if guard.flags:
            self._journal.add(GuardFlagged(flags=guard.flags))
        if isinstance(verdict, Malformed):
            self._journal.add(AnswerRejected(problem=secrets.redact(verdict.problem)))
            return
        if tenant.require_citations and not guard.cited:
            self._journal.add(AnswerRejected(problem=_UNCITED, uncited=True))
            return
        if agent.validators:
            match await self._world.code.validate(agent, verdict.for_validators()):
                case Malformed(problem):
                    self._journal.add(AnswerRejected(problem=secrets.redact(problem)))
                    return
                case End() as refusal:
                    return await self._end(refusal)
        end = End("done", final.last, verdict.output, source=verdict.source, rebuilds=verdict.rebuilds)
        if guard.cited:
            cited = guard_out.citations(self._state, guard.cited, preamble.static_instructions, secrets)
            end = end._replace(citations=cited)
        if self._state.parent and self._state.untrusted and (schema := agent.preamble.schema):
            end = end._replace(only_choices=says_only_choices(verdict.output, schema))
        if final.reply.stop == "cut_off":
            end = end._replace(reason=final.lowered or final.last, flags=("cut_off",))
        await self._end(end)

    async def _end(self, end: End) -> None:
        """Step 11. The write that stores the end also updates the thread, adds the jobs and lets go."""
        # A refusal is in the model's own words.
        if end.reason == "model" and end.error:
            guard = await self._context.guard(self._world.policy.secrets)
            end = end._replace(error=guard.text(end.error))
        await self._journal.end(end)
