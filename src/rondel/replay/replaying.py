"""A replay from end to end: reading the record, and giving today's agents all but the outside world."""

import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any, cast

from rondel.common.errors import ConfigError, Conflict, nearest
from rondel.intake import submission
from rondel.models.endpoint import Endpoint
from rondel.replay.differences import Replay
from rondel.replay.replayer import Diverged, Replayer
from rondel.ring.crew import AgentModels, Crew
from rondel.service.base import database_of, parts_of
from rondel.service.runtime import Service
from rondel.settings.agent import AgentSettings, under
from rondel.settings.model import Model
from rondel.settings.tools.toolset import fixed
from rondel.store.journals import recordings
from rondel.store.journals.recordings import Recording
from rondel.store.sqlite.connection import MEMORY
from rondel.tools.execute import Executor
from rondel.tools.toolbox import Toolbox, site_of
from rondel.turn.retrieval import Sources

# The breaker asks a model for its limits. This one is never connected.
_NO_MODEL = Model("openai-chat:recorded", base_url="http://recorded.invalid", price={"input": 0, "output": 0})


async def replay(runtime: Service, id: str, *, user: str | None = None, tenant: str | None = None) -> Replay:
    """Runs today's agent against an ended run's record. It calls no model or tool, and stores nothing."""
    return await replay_recording(runtime, await ended(runtime, id, user, tenant, "replayed"))


async def whole(runtime: Service, id: str, user: str | None, tenant: str | None, verb: str) -> Recording:
    recording = await database_of(runtime).read(recordings.read, submission.where(id, user, tenant))
    if gap := recording.gap():
        raise Conflict(
            f"The run {id} cannot be {verb}, because {gap} has been removed by erasure or retention."
        )
    return recording


async def ended(runtime: Service, id: str, user: str | None, tenant: str | None, verb: str) -> Recording:
    recording = await whole(runtime, id, user, tenant, verb)
    if not recording.state.ended:
        raise Conflict(f"The run {id} cannot be {verb} until it has ended. It is {recording.state.status}.")
    return recording


async def replay_recording(runtime: Service, recording: Recording) -> Replay:
    """The runtime gives the agents and the tenants' rules, and need not be open."""
    who, agents = recording.identity, parts_of(runtime).every_agent
    if who.agent not in agents:
        raise ConfigError(
            f"The run was made by the agent {who.agent!r}, which is not here. {nearest(who.agent, agents)}"
        )
    async with _crews(runtime, under(agents[who.agent], agents)) as crews:
        replayer = Replayer(recording, crews[who.agent], who, recording.entries[0])
        difference = None
        try:
            await replayer.replay()
        except Diverged as diverged:
            difference = diverged.difference
    state = replayer.state
    status = state.status if state.ended else None
    return Replay(
        run_id=who.id, requests=replayer.requests, status=status, output=state.output, difference=difference
    )


@contextlib.asynccontextmanager
async def _crews(runtime: Service, agents: list[AgentSettings]) -> AsyncIterator[Mapping[str, Crew]]:
    async with contextlib.AsyncExitStack() as stack:
        executor, endpoints = Executor(), [Endpoint(_NO_MODEL, {})]
        stack.push_async_callback(executor.close)
        toolboxes = await _toolboxes(stack, runtime, agents)
        crews: dict[str, Crew] = {}
        for agent in agents:
            crews[agent.name] = Crew(
                agent=agent,
                lineup=AgentModels(endpoints, endpoints, {}),
                toolbox=toolboxes[agent.name],
                executor=executor,
                deps=None,
                secrets=parts_of(runtime).secrets,
                sources=Sources(None, None, {}, [one.name for one in agent.knowledge]),
                tenancy=parts_of(runtime).tenancy,
                tenant_lineups={},
                others=crews,
            )
        yield crews


async def _toolboxes(
    stack: contextlib.AsyncExitStack, runtime: Service, agents: list[AgentSettings]
) -> dict[str, Toolbox]:
    """A worker has them open already. Otherwise each toolset is opened, only to say what it offers."""
    if opened := parts_of(runtime).work.toolboxes:
        return opened
    toolsets = dict.fromkeys(one for agent in agents for one in agent.toolsets)
    site = stack.enter_context(site_of(MEMORY))
    catalogs = {one: await stack.enter_async_context(one.open(site)) for one in toolsets}
    toolboxes = {}
    for agent in agents:
        own = [catalogs[one] for one in agent.toolsets]
        if agent.memory:
            from rondel.memory.tools import tools_of

            own.append(fixed([tool for tool in tools_of(cast(Any, None)) if tool.name not in agent.tools]))
        toolboxes[agent.name] = Toolbox(agent, own)
    return toolboxes
