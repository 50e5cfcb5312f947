"""Finds all the agents that a runtime's own can bring in, and checks that each can do its part."""

from rondel.common import checks
from rondel.common.errors import ConfigError, nearest
from rondel.settings.agent import AgentSettings, require_no_own_caps, under
from rondel.settings.tools.sub_agent import SubAgent


def with_sub_agents(named: dict[str, AgentSettings]) -> dict[str, AgentSettings]:
    every = checks.named(
        "agents", [below for one in named.values() for below in under(one, named)], AgentSettings
    )
    for agent in every.values():
        for name in (tool.agent for tool in agent.hand_offs):
            if name not in every:
                raise ConfigError(f"There is no agent {name!r} to hand off to. {nearest(name, every)}")
            if every[name].is_workflow:
                raise ConfigError(f"{name} is a workflow, and cannot hold a conversation. Make it a tool.")
        for name in (tool.agent for tool in agent.tools.values() if isinstance(tool, SubAgent)):
            if name not in every:
                raise ConfigError(f"There is no agent {name!r} to be a sub-agent. {nearest(name, every)}")
            require_no_own_caps(name, agent.name, every)
    return every
