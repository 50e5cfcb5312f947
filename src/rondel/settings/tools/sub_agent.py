"""An agent as another agent's tool."""

import re
from typing import Any

from rondel.common.errors import RondelError
from rondel.settings.tools.tool import Tool


def _task(input: str) -> str:
    """
    Args:
        input: The task, with all that is needed to do it. The agent sees nothing else.
    """
    raise RondelError("A sub-agent is run by the ring, and cannot be called.")


class SubAgent(Tool[..., Any]):
    """Handing a task over changes nothing, so it counts as `read`. The child's own legs pass the gate."""

    def __init__(self, agent: str, description: str = "") -> None:
        super().__init__(
            _task,
            name=re.sub("[^A-Za-z0-9_-]", "_", agent)[:64],
            description=description or f"Give a task to the agent {agent}, and get its answer.",
            effect="read",
        )
        self.agent = agent
