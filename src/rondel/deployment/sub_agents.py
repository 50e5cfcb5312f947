"""Finds all the agents that a runtime's own can bring in, and checks that each can do its part."""

from rondel.common import checks
from rondel.common.errors import ConfigError, nearest
from rondel.settings.agent import AgentSettings, under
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
            if every[name].spend and name not in named:
                raise ConfigError(
                    f"{name} only takes hand-offs, which are charged to the agent that was asked, so its own "
                    "spend cap could not be kept. Put the cap on that agent."
                )
        for name in (tool.agent for tool in agent.tools.values() if isinstance(tool, SubAgent)):
            if name not in every:
                raise ConfigError(f"There is no agent {name!r} to be a sub-agent. {nearest(name, every)}")
            if every[name].spend and name != agent.name:
                raise ConfigError(
                    f"{name} is a sub-agent, and is charged to the agent above it, so its own spend cap "
                    "could not be kept. Put the cap on that agent, or give this one a budget."
                )
    return every
