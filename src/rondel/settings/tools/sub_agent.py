"""The tools by which one agent brings in another: to do a task, or to take the conversation over."""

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


class AgentTool(Tool[..., Any]):
    agent: str


class SubAgent(AgentTool):
    """Gives a task to another agent.

    That changes nothing, so it is a `read`: the other's own calls pass the gate.
    """

    def __init__(self, agent: str, description: str = "", takes: Any = str) -> None:
        def typed_task(input: takes) -> str:
            return _task(input)

        super().__init__(
            _task if takes is str else typed_task,
            name=_provider_safe_name(agent),
            description=description or f"Give a task to the agent {agent}, and get its answer.",
            effect="read",
        )
        self.agent = agent


class HandOff(AgentTool):
    """The other agent takes over once all the legs of the reply have ended."""

    def __init__(self, agent: str, description: str = "") -> None:
        async def transfer() -> str:
            return f"The agent {agent} has the conversation from here on, and answers the person itself."

        does = f"Hand the conversation to the agent {agent}, which sees all of it and answers in your place."
        super().__init__(
            transfer,
            name=_provider_safe_name(f"transfer_to_{agent}"),
            description=f"{does} {description}".strip(),
            effect="read",
        )
        self.agent = agent


def _provider_safe_name(text: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", "_", text)[:64]
