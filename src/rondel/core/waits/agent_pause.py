"""An operator's pause of an agent. pauses.py has the other kind, where one leg waits."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from rondel.common.clock import iso


@dataclass(frozen=True)
class AgentPause:
    agent: str
    tenant: str | None  # None for all tenants.
    since: datetime

    def to_json(self) -> dict[str, Any]:
        return {"agent": self.agent, "tenant": self.tenant, "since": iso(self.since)}


class AgentPaused(Exception):
    """A journal has refused to start a leg or a model call. All that came before that is stored."""

    def __init__(self, agent: str) -> None:
        self.agent = agent


def in_words(agent: str) -> str:
    return f"The agent {agent!r} is paused. The run goes on when it is resumed."
