"""One go of a workflow's function, from the top.

It is given results one at a time, in the journal's order, and runs as far as it can after each. So branches
that share a variable see the same after a restart as they did at first.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

from rondel.common import jsontext
from rondel.common.ids import digest
from rondel.common.secrets import REDACTED
from rondel.core.entries import FlowNoted
from rondel.core.journal import Journal
from rondel.core.legs import Leg
from rondel.ring.legs.steps import Step, WorkflowContext
from rondel.tools.execute import Raised
from rondel.tools.plain import Flattener
from rondel.workflows import values
from rondel.workflows.branches import Branch, Branches

# How long the function may await something other than its flow, with no step under way.
BUSY_SECONDS = 60

_DOES = {"tool": "calls {}", "run": "runs the agent {}", "sleep": "sleeps", "ask": "asks a question"}


class Parted(Exception):
    """The code asks for something else than the journal has. Its text names no value, as it is not erased."""


class Function:
    def __init__(self, journal: Journal, context: WorkflowContext) -> None:
        self.state, self.context, self.branches = journal.state, context, Branches()
        self.fresh: deque[str] = deque()  # The places of the steps that are not journaled yet.
        # Those that steps have raised, by id, with their places.
        self.errors: dict[int, tuple[str, Exception]] = {}
        self.moved = asyncio.Event()
        self.branches.on_move = self.moved.set
        self._journal = journal
        self._waiting: dict[str, Branch] = {}
        self._parted: str | None = None

    async def ask(self, branch: Branch, place: str, step: Step) -> Leg:
        """Returns once the step has finished."""
        self.context.steps[place], self._waiting[place] = step, branch
        if place not in self.state.legs:
            self.fresh.append(place)
        elif how := _difference(self.state.legs[place], step):
            await self.part(branch, place, how)
        await self.branches.park(branch)
        return self.state.legs[place]

    async def part(self, branch: Branch, place: str, how: str) -> None:
        """It never returns, so no `except` of the function's can go on from here."""
        self._parted = self._parted or f"At step {place}, {how}."
        await self.branches.park(branch)

    def note(self, place: str, make: Callable[[], Any]) -> Any:
        """A value from outside, which is made once."""
        if place not in self.state.notes:
            self._journal.add(FlowNoted(place=place, value=make()))
        return self.state.notes[place]

    async def start(self, work: Awaitable[Any]) -> None:
        self.branches.start(work)
        await self._settle()

    async def give(self, leg: Leg) -> None:
        """Lets the function go on from a step that has finished."""
        del self.context.steps[leg.id]
        self.branches.wake(self._waiting.pop(leg.id))
        await self._settle()

    async def catch_up(self) -> None:
        """Takes the function through all that the journal has. Until it has passed, no step may run."""
        finished = (leg for leg in self.state.legs.values() if leg.outcome)
        for leg in sorted(finished, key=lambda leg: leg.finished_seq):
            await self.reach(leg)
            await self.give(leg)
        for leg in self.state.open_legs:
            await self.reach(leg)

    async def reach(self, leg: Leg) -> None:
        """Raises Parted unless the function asks for this step of the journal."""
        until = time.monotonic() + BUSY_SECONDS
        while leg.id not in self._waiting:
            if self.branches.misuse or not self.branches.are_busy or time.monotonic() > until:
                raise Parted(f"At step {leg.id}, the journal {_does(leg)}, and the code {self._instead()}.")
            await self.until_moved(1)

    def compare(self, leg: Leg) -> None:
        """For a replay, which journals each step after the function has asked for it."""
        self.fresh = deque(place for place in self.fresh if place != leg.id)
        step = self.context.steps[leg.id]
        # A fixture holds no secret, so a step that was given one is compared as it was shown.
        if REDACTED in (shown := as_shown(step)) and (step.name, shown) == (
            leg.call.name,
            leg.call.arguments,
        ):
            return
        if how := _difference(leg, step):
            raise Parted(f"At step {leg.id}, {how}.")

    async def until_moved(self, seconds: float) -> bool:
        """False if the time ran out first."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.moved.wait()
        if has_moved := self.moved.is_set():
            await self._settle()
        return has_moved

    def _instead(self) -> str:
        if isinstance(ending := self.branches.ending, Raised):
            return f"raises {type(ending.error).__name__} before it"
        return "returns before it" if ending else "does not come to it"

    async def _settle(self) -> None:
        await self.branches.settle()
        self.moved.clear()
        if self._parted:
            raise Parted(self._parted)


def as_shown(step: Step) -> str:
    """Its arguments as people see them."""
    return jsontext.dumps(step.arguments if _is_flat(step) else Flattener(lambda: True).plain(step.arguments))


def _is_flat(step: Step) -> bool:
    return all(type(value) in values.AS_JSON for value in step.arguments.values())


def _does(leg: Leg) -> str:
    assert leg.step
    return _DOES[leg.step.kind].format(leg.step.name)


def fingerprint(step: Step) -> str:
    """A class counts by its name alone, so that it may move to another module."""
    arguments = values.write(step.arguments, lambda kind: kind.__name__)
    return digest(step.kind, step.name, jsontext.canonical(arguments))


def _difference(leg: Leg, step: Step) -> str | None:
    assert leg.step
    if leg.step.call == fingerprint(step):
        return None
    if (leg.step.kind, leg.step.name) != (step.kind, step.name):
        return f"the journal {_does(leg)}, and the code {_DOES[step.kind].format(step.name)}"
    then, now = leg.call.parsed_or_empty(), jsontext.parse(as_shown(step))
    known = step.tool.signature.names if step.tool else now
    names = [name for name in known if (name in then, then.get(name)) != (name in now, now.get(name))]
    return f"the code {_does(leg)} with other arguments than the journal" + f": {', '.join(names)}" * bool(
        names
    )
