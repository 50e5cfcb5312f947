"""Which agents a caller with the role `user` may reach. To them, the others do not exist."""

from collections.abc import Collection

from rondel.service.base import parts_of
from rondel.service.runtime import Service
from rondel.settings.agent import under
from rondel.settings.tools.sub_agent import SubAgent


def public_agents(runtime: Service) -> tuple[str, ...]:
    called = {
        tool.agent
        for agent in parts_of(runtime).every_agent.values()
        for tool in agent.tools.values()
        if isinstance(tool, SubAgent) and tool.agent != agent.name
    }
    # Only hand-offs from the runtime's own agents count. One that hands back to its caller does not close
    # that.
    called |= {tool.agent for agent in runtime.agents.values() for tool in agent.hand_offs}
    uncalled = [name for name in runtime.agents if name not in called]
    return tuple(
        name
        for name, agent in runtime.agents.items()
        if (uncalled == [name] if agent.public is None else agent.public)
    )


def closed_knowledge(runtime: Service, public: Collection[str]) -> set[str]:
    """The knowledge that only closed agents draw on."""
    working = [one for name in public for one in under(runtime.agents[name], runtime.agents)]
    every = {one.name for agent in parts_of(runtime).every_agent.values() for one in agent.knowledge}
    return every - {one.name for agent in working for one in agent.knowledge}
