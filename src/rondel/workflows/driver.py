"""The ring for a workflow. Its function says what comes next, where an agent's model would.

Judging, starting and journaling a leg are the ring's own. What differs is that legs come one by one, so some
start while others run or wait.
"""

import asyncio
import time
from collections import deque
from collections.abc import Mapping
from typing import Any

from rondel.common import limits
from rondel.core.costs.budget import Budget
from rondel.core.ending import Finished, finished
from rondel.core.entries import StepAsked
from rondel.core.journal import End, Journal
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.core.waits.agent_pause import AgentPaused
from rondel.core.waits.pauses import Pause
from rondel.ring.decide import given_up
from rondel.ring.driver import Driver
from rondel.ring.legs.steps import WorkflowContext
from rondel.ring.world import World
from rondel.settings.agent import AgentSettings
from rondel.tools.execute import NotRendered, Raised
from rondel.workflows import endings, results
from rondel.workflows.function import BUSY_SECONDS, Function, Parted, as_shown, fingerprint
from rondel.workflows.shares import share_for

_LOOK_SECONDS = 0.25  # While some steps run, this often it looks whether another's wait is over.
# A branch may await a lock that a waiting branch holds, so it keeps the run from waiting only this long.
_PATIENCE_SECONDS = 1
_TURNS_OF_A_LOOP, _QUICK_SECONDS = 32, 0.05
_STUCK = (
    f"The function awaited something other than its flow for {BUSY_SECONDS} seconds. "
    "Make slow work a step, and wait with flow.sleep."
)


class WorkflowDriver(Driver):
    _context: WorkflowContext

    def __init__(
        self, journal: Journal, world: World, draining: asyncio.Event, agents: Mapping[str, AgentSettings]
    ) -> None:
        super().__init__(journal, world, draining)
        self._agents = agents
        self._due: dict[str, Leg] = {}  # To be judged.
        self._running: dict[asyncio.Future[Any], Leg] = {}
        self._came_back: deque[asyncio.Future[Any]] = deque()
        self._to_give: deque[Leg] = deque()  # Finished, in the journal's order.
        self._without_a_share: deque[str] = deque()
        self._quick_turns = 0  # How often in a row the function has gone straight on from a result.
        self._look_at = 0.0
        self._parted: Parted | None = None  # Raised once the legs under way have ended.

    async def _go_round(self) -> None:
        if self._state.status != "running":
            return
        if end := given_up(self._state):
            return await self._end(end)
        self._function = function = Function(self._journal, self._context)
        try:
            if end := await endings.begin(function, self._world.policy, self._agents):
                return await self._end(end)
            await function.catch_up()
            self._find_due()
            await self._follow()
        finally:
            for ending in self._running:
                ending.cancel()
            await function.branches.close()
        if self._parted:
            await self._journal.flush()
            raise self._parted

    async def _follow(self) -> None:
        function, state, quiet_since = self._function, self._state, time.monotonic()
        while state.status == "running":
            is_leaving = self._parted or function.branches.misuse or self._is_leaving
            try:
                if self._came_back or self._to_give:
                    await self._give_results()
                elif not state.seconds_left(time.time()):
                    await self._end(End("stopped", "seconds"))
                elif not self._running and (end := await self._ending()):
                    await self._end(end)
                elif is_leaving and not self._running:
                    return
                elif not is_leaving and self._take_asked():
                    await self._start_due()
                elif await self._rest(time.monotonic() - quiet_since):
                    continue
            except Parted as parted:
                self._parted = parted
                self._to_give.clear()
            except AgentPaused:
                pass  # The steps that are under way end first.
            quiet_since = time.monotonic()

    async def _ending(self) -> End | None:
        if self._function.branches.ending:
            await asyncio.sleep(0)  # A task that the function has left behind may be about to use its flow.
        return None if self._parted else endings.end_of(self._function, self._world.policy)

    async def _rest(self, quiet_for: float) -> bool:
        """Waits for something to happen. True if nothing has."""
        function, state = self._function, self._state
        has_waits = bool(state.waits or state.pauses)
        if has_waits and not (
            self._running or (function.branches.are_busy and quiet_for < _PATIENCE_SECONDS)
        ):
            await self._journal.wait()
        elif not self._running and quiet_for > BUSY_SECONDS:
            await self._end(End("failed", error=_STUCK))
        else:
            await self._journal.flush()
            if not has_waits:
                return not await function.until_moved(_LOOK_SECONDS)
            if await function.until_moved(_LOOK_SECONDS) and time.monotonic() < self._look_at:
                return False
            seq, self._look_at = state.seq, time.monotonic() + _LOOK_SECONDS
            await self._journal.look()
            if state.seq == seq:
                return True
        self._find_due()
        return False

    def _find_due(self) -> None:
        running = {leg.id for leg in self._running.values()}
        self._due |= {leg.id: leg for leg in self._state.free_legs() if leg.id not in running}

    def _take_asked(self) -> bool:
        """Journals as many of the function's new steps as may run at once. Says whether any leg is due."""
        fresh, branches = self._function.fresh, self._function.branches
        for queue in (self._without_a_share, fresh):
            while queue and len(self._due) + len(self._running) < limits.LEGS_PER_PASS:
                step, share = self._context.steps[queue[0]], None
                if step.kind == "run":
                    wanting = branches.count - branches.gathering
                    share = share_for(self._state, self._agents[step.name].budget, wanting)
                if share or step.kind != "run":
                    self._add(queue.popleft(), share)
                elif queue is fresh:
                    self._without_a_share.append(fresh.popleft())
                else:
                    break
        return bool(self._due)

    def _add(self, place: str, share: Budget | None) -> None:
        step = self._context.steps[place]
        shown = self._world.policy.secrets.redact(as_shown(step))
        self._journal.add(
            StepAsked(
                leg=place,
                kind=step.kind,
                name=step.name,
                budget=share,
                arguments=shown,
                call=fingerprint(step),
            )
        )
        self._due[place] = self._state.legs[place]

    async def _start_due(self) -> None:
        legs, self._due = list(self._due.values()), {}
        to_judge = [leg for leg in legs if self._is_judged(leg)]
        for leg in [leg for leg in legs if not self._is_judged(leg)]:
            self._wait_step(leg)
        if ready := await self._dispatch(to_judge):
            await self._note_starts(ready)
        self._running |= (started := {self._start(leg, verdict): leg for leg, verdict in ready})
        await asyncio.sleep(0)  # A tool that waits for nothing has then ended.
        for ending in started:
            if ending.done():
                self._came_back.append(ending)
            else:
                ending.add_done_callback(self._on_return)

    def _is_judged(self, leg: Leg) -> bool:
        """A call meets the gate, and the answer to a question meets the input guard."""
        step = self._context.steps[leg.id]
        return bool(step.tool or (step.kind == "ask" and leg.resolution))

    def _wait_step(self, leg: Leg) -> None:
        step = self._context.steps[leg.id]
        if step.kind == "ask":
            self._returned(leg, Pause("question", **step.arguments))
        elif leg.resolution or not step.arguments["seconds"]:
            self._finish(leg, finished(leg, "ok", ""))
        else:
            self._returned(leg, Pause("timer", "It sleeps.", **step.arguments))

    def _on_return(self, ending: asyncio.Future[Any]) -> None:
        self._came_back.append(ending)
        self._function.moved.set()

    async def _give_results(self) -> None:
        while self._came_back:
            ending = self._came_back.popleft()
            try:
                self._returned(self._running.pop(ending), ending.result())
            except Parted as parted:  # The code of a workflow below this one.
                self._parted = parted
        # The function's own code may be slow, or end the process, and the result must not be lost with it.
        # In a loop that has shown itself to be neither, a step that is safe to repeat shares the next write.
        if self._quick_turns < _TURNS_OF_A_LOOP or not all(map(_is_safe_to_repeat, self._to_give)):
            await self._journal.flush()
        began = time.monotonic()
        while self._to_give and not self._parted:
            await self._function.give(self._to_give.popleft())
        self._to_give.clear()
        self._quick_turns = self._quick_turns + 1 if time.monotonic() - began < _QUICK_SECONDS else 0

    def _result(self, leg: Leg, ending: Any) -> Finished | RunState | Pause:
        result = super()._result(leg, ending)
        if isinstance(result, Finished) and isinstance(ending, RunState):
            result.entry.value = results.of_child(ending)
        elif (
            isinstance(result, Finished) and isinstance(ending, Raised) and result.entry.outcome != "unknown"
        ):
            if not isinstance(ending.error, NotRendered):
                result.entry.value = results.of_error(ending.error, self._context.steps[leg.id])
        return result

    def _finish(self, leg: Leg, result: Finished) -> None:
        results.complete(result.entry, leg, self._context.steps[leg.id], self._world.policy.secrets)
        super()._finish(leg, result)
        self._to_give.append(leg)


def _is_safe_to_repeat(leg: Leg) -> bool:
    return leg.effect in ("read", "idempotent")
