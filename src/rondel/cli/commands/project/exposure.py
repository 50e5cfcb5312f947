"""For `rondel check`: where each agent can meet untrusted text, and which of its tools then wait."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rondel.settings.agent import AgentSettings, under
from rondel.settings.tenant import Tenant
from rondel.settings.tools.tool import Tool
from rondel.triggers.settings import Trigger


class Exposure:
    """`tools` holds all of each agent's tools, with those of its toolsets."""

    def __init__(
        self,
        tools: Mapping[AgentSettings, Sequence[Tool[..., Any]]],
        triggers: Sequence[Trigger],
        tenants: Sequence[Tenant],
    ) -> None:
        self._tools, self._triggers, self._tenants = tools, triggers, tenants
        named = {agent.name: agent for agent in tools}
        self._under = {agent: under(agent, named) for agent in tools}

    def describe(self, agent: AgentSettings) -> str:
        if agent.is_workflow:
            return "gates none of its steps, which code chooses. It marks the agents that it runs"
        gated = [*self._gated(agent)]
        gated += [f"{name} (of {one.name})" for one in self._under[agent][1:] for name in self._gated(one)]
        then = f"Then these wait for a person: {', '.join(gated)}" if gated else "It gates no tool"
        return f"comes from {', '.join(self._sources(agent))}. {then}"

    def _sources(self, agent: AgentSettings) -> list[str]:
        found = [*self._read_by(agent), *self._woken_by(agent)]
        found += [
            f"the knowledge {one.name} (for the tenant {tenant.name})"
            for tenant in self._tenants
            for one in tenant.knowledge
            if one.untrusted
        ]
        found.append("attached files")
        # The mark passes up and down, so it also reaches an agent from its parent's other sub-agents.
        parents = [one for one, below in self._under.items() if one is not agent and agent in below]
        others = {
            other: None for one in (agent, *parents) for other in self._under[one] if other is not agent
        }
        for other in others:
            sources = [*self._read_by(other), *(self._woken_by(other) if other in parents else ())]
            found += [f"{source} (through {other.name})" for source in sources]
        return found

    def _read_by(self, agent: AgentSettings) -> Iterable[str]:
        yield from (f"the tool {tool.name}" for tool in self._tools[agent] if tool.untrusted)
        yield from (f"the knowledge {one.name}" for one in agent.knowledge if one.untrusted)

    def _woken_by(self, agent: AgentSettings) -> Iterable[str]:
        return (
            f"the {one.kind} {one.name}"
            for one in self._triggers
            if one.untrusted and one.agent == agent.name
        )

    def _gated(self, agent: AgentSettings) -> Iterable[str]:
        for tool in self._tools[agent]:
            if tool.unattended:
                continue
            if tool.effect != "read" or tool.sends:
                yield tool.name
            elif tool.fetches:
                yield f"{tool.name} (for a new address on a host that is not listed by name)"
        if agent.memory and "forget" not in agent.tools:
            yield "forget"
