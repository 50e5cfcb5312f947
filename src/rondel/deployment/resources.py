"""Opens all that a worker's agents need: their deps, toolsets, models, memory and knowledge."""

import contextlib
import logging
from collections.abc import Mapping
from typing import Any

from rondel.common.errors import ConfigError, RondelError
from rondel.common.secrets import Secrets
from rondel.deployment.models import Lineups
from rondel.ring.crew import Crew
from rondel.ring.spares import Spares
from rondel.settings.agent import AgentSettings
from rondel.settings.knowledge import Knowledge
from rondel.settings.otel import Otel
from rondel.settings.tenant import Tenancy
from rondel.settings.tools.toolset import Catalog, fixed
from rondel.tools import deps as dependencies
from rondel.tools.execute import Executor
from rondel.tools.toolbox import Toolbox, site_of
from rondel.turn.retrieval import Sources

log = logging.getLogger("rondel")


async def open_crews(
    stack: contextlib.AsyncExitStack,
    agents: Mapping[str, AgentSettings],
    lineups: Lineups,
    *,
    db: str,
    deps: Any,
    secrets: Secrets,
    sources: Sources,
    tenancy: Tenancy,
    otel: Otel | None,
    spares: Spares,
) -> dict[str, Crew]:
    deps = await stack.enter_async_context(dependencies.opened(deps, secrets))
    site = stack.enter_context(site_of(db))
    toolsets = dict.fromkeys(one for agent in agents.values() for one in agent.toolsets)
    catalogs = {one: await stack.enter_async_context(one.open(site)) for one in toolsets}
    executor = Executor()
    stack.push_async_callback(executor.close)
    crews: dict[str, Crew] = {}
    for name, agent in agents.items():
        toolbox = Toolbox(agent, [catalogs[one] for one in agent.toolsets] + _memory_tools(agent, sources))
        await toolbox.kit(strict=True)
        own = sources._replace(knowledge=[one.name for one in agent.knowledge])
        crews[name] = Crew(
            agent,
            lineups.by_agent[name],
            toolbox,
            executor,
            deps,
            secrets,
            own,
            tenancy,
            lineups.by_tenant,
            crews,
            otel,
            spares,
        )
    await _open_sources(agents, sources, tenancy)
    for endpoint in lineups.every():
        if endpoint.is_local:
            await executor.threads.run(endpoint.start_local)
        endpoint.connect()
        stack.push_async_callback(endpoint.close)
    return crews


def _memory_tools(agent: AgentSettings, sources: Sources) -> list[Catalog]:
    if not (agent.memory and sources.memory):
        return []
    from rondel.memory.tools import tools_of

    return [fixed([tool for tool in tools_of(sources.memory) if tool.name not in agent.tools])]


def _one_of_each(every: list[Knowledge]) -> list[Knowledge]:
    """A name has one set of documents in a database, so one tenant's must never pass for another's."""
    found: dict[str, Knowledge] = {}
    for one in (one for one in every if one.paths):
        if found.setdefault(one.name, one).paths != one.paths:
            raise ConfigError(
                f"Two sets of knowledge are named {one.name!r}, with different paths. Rename one."
            )
    return list(found.values())


async def _open_sources(agents: Mapping[str, AgentSettings], sources: Sources, tenancy: Tenancy) -> None:
    if library := sources.library:
        every = [one for agent in agents.values() for one in agent.knowledge]
        every += [one for tenant in tenancy.served.values() for one in tenant.knowledge]
        for knowledge in _one_of_each(every):
            for problem in (await library.sync(knowledge)).skipped.values():
                log.warning("Skipped: %s", problem)
        for agent in agents.values():
            await library.warm([one.name for one in agent.knowledge])
    try:
        if sources.memory and any(agent.memory for agent in agents.values()):
            await sources.memory.warm()
    except RondelError as error:
        log.warning("Memory cannot be searched for now. %s", error)
