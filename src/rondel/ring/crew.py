"""All that a driver needs to work on one agent's runs."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from rondel.core.agent import Agent
from rondel.core.secrets import Secrets
from rondel.models.endpoint import Endpoint
from rondel.tools.execute import Executor
from rondel.tools.toolbox import Toolbox


class Crew(NamedTuple):
    agent: Agent
    endpoints: list[Endpoint]  # In fallback order.
    toolbox: Toolbox
    executor: Executor
    deps: Any
    secrets: Secrets
    others: Mapping[str, "Crew"]  # By name, for its sub-agents.
