"""All that is outside the ring: the model, the gate's rules and the tools.

deployment/world.py is the real one, and replay/world.py answers from a recording.
"""

import asyncio
from typing import Protocol

from rondel.core.ending import Finished
from rondel.core.journal import End
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.ring.context import Context
from rondel.ring.legs.gate import Ready, Verdict
from rondel.ring.policy import Policy
from rondel.ring.user_code import UserCode
from rondel.tools.execute import Ending


class World(Protocol):
    policy: Policy  # Known once the run has begun. It changes with a hand-off.
    code: UserCode

    async def begin(self) -> Context | End | None:
        """Starts the run or resumes it, and makes its pack. None if it has to wait first."""

    async def take_over(self, agent: str, context: Context) -> End | None:
        """Gives the run to another agent, and makes that one's pack."""

    async def ask(self, context: Context) -> End | None:
        """One attempt at a model call, or whatever must come before one."""

    async def judge(self, leg: Leg, context: Context) -> Verdict | RunState:
        """A state is that of the leg's sub-agent, which has been ended because it may no longer be used."""

    def start(self, leg: Leg, ready: Ready, context: Context) -> asyncio.Future[Ending | Finished | RunState]:
        """A sub-agent gives its state, once it has ended or waits."""

    def window(self, leg: Leg) -> int | None:
        """That of the model which is to read the leg's result."""
