"""Opens all that a worker's agents need: their deps, toolsets, models, memory and knowledge."""

import asyncio
import contextlib
import logging
from collections.abc import Collection, Mapping
from datetime import tzinfo
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from rondel.breaker.small_model import SmallModel
from rondel.common.errors import ConfigError, RondelError
from rondel.common.secrets import Secrets
from rondel.core.costs.budget import SpendCap
from rondel.core.entries import Identity
from rondel.core.journal import CallJournal
from rondel.deployment.models import AgentModels, ModelPool
from rondel.reminders.calendar import Calendar
from rondel.settings.agent import AgentSettings
from rondel.settings.knowledge import Knowledge
from rondel.settings.otel import Otel
from rondel.settings.tenancy import Tenancy
from rondel.settings.tools.toolset import Catalog, fixed
from rondel.store.access.vault import Vault
from rondel.store.database import Database
from rondel.store.journals.journal import RunRef
from rondel.store.spend.accounts import Account
from rondel.tools import deps as dependencies
from rondel.tools.execute import Executor
from rondel.tools.site import site_of
from rondel.tools.toolbox import Toolbox
from rondel.turn.retrieval import Sources

if TYPE_CHECKING:
    from rondel.memory.recall import Recall

log = logging.getLogger("rondel")


class Deployment(NamedTuple):
    """A worker's agents, ready to work. A step of a run is given only the parts that it uses."""

    agents: Mapping[str, AgentSettings]
    tenancy: Tenancy
    models: ModelPool
    toolboxes: Mapping[str, Toolbox]
    executor: Executor
    deps: Any
    secrets: Secrets
    sources: Sources
    otel: Otel | None
    held: dict[str, asyncio.Event]  # The runs, by id, that may start no leg until their event is set.

    def models_for(self, who: Identity) -> AgentModels:
        return self.models.of(who.agent, self.tenancy.rules(who.tenant))

    def spend_caps(self, run: RunRef, holder: str) -> list[SpendCap]:
        """The caps of the run's agent and tenant, and of the `holder` to which it has been handed.

        A sub-agent's run is under those of the run at the top.
        """
        who = run.top.identity
        agents = dict.fromkeys(name for name in (who.agent, holder) if name in self.agents)
        caps = [cap for name in agents for cap in self.agents[name].spend.caps(who.tenant, who.user, name)]
        return caps + self.tenancy.rules(who.tenant).spend.caps(who.tenant, who.user, None)

    def account(self, db: Database, run: RunRef, holder: str) -> Account:
        who = run.top.identity
        return Account(db, who.tenant, who.user, who.agent, lambda: self.spend_caps(run, holder))

    def small_model(self, journal: CallJournal, run: RunRef, holder: str, seconds: float) -> SmallModel:
        models = self.models_for(run.identity).small
        return SmallModel(journal, models, self.spend_caps(run, holder), self.secrets, seconds)


async def open_deployment(
    stack: contextlib.AsyncExitStack,
    agents: Mapping[str, AgentSettings],
    models: ModelPool,
    *,
    db: str,
    vault: Vault,
    calendar: Calendar,
    deps: Any,
    per_call: dependencies.PerCall | None,
    secrets: Secrets,
    sources: Sources,
    tenancy: Tenancy,
    otel: Otel | None,
) -> Deployment:
    deps = await stack.enter_async_context(dependencies.opened(deps, secrets))
    toolboxes = await open_toolboxes(
        stack, agents.values(), db, sources.memory, sources.zone, vault, calendar
    )
    executor = Executor(per_call)
    stack.push_async_callback(executor.close)
    await _open_sources(agents, sources, tenancy)
    await _open_tool_search(toolboxes.values(), sources)
    stack.push_async_callback(models.close)
    await models.connect(models.every(), executor.threads)
    return Deployment(agents, tenancy, models, toolboxes, executor, deps, secrets, sources, otel, {})


async def open_toolboxes(
    stack: contextlib.AsyncExitStack,
    agents: Collection[AgentSettings],
    db: str,
    memory: "Recall | None",
    zone: tzinfo | None = None,
    vault: Vault | None = None,
    calendar: Calendar | None = None,
) -> dict[str, Toolbox]:
    toolsets = dict.fromkeys(one for agent in agents for one in agent.toolsets)
    site = stack.enter_context(site_of(db)).shared_by(toolsets)._replace(vault=vault, calendar=calendar)
    catalogs = {one: await stack.enter_async_context(one.open(site)) for one in toolsets}
    toolboxes = {
        agent.name: Toolbox(
            agent, [catalogs[one] for one in agent.toolsets] + _memory_tools(agent, memory, zone)
        )
        for agent in agents
    }
    for toolbox in toolboxes.values():
        await toolbox.offered(strict=True)
        for one in toolbox.agent.toolsets:
            toolbox.workspace = toolbox.workspace or await asyncio.to_thread(one.declared.workspace_at, site)
    return toolboxes


def _memory_tools(agent: AgentSettings, memory: "Recall | None", zone: tzinfo | None) -> list[Catalog]:
    """The recall and forget tools. A replay passes no `memory`, since it only reads what the tools offer."""
    if not agent.memory:
        return []
    from rondel.memory.tools import tools_of

    return [fixed([tool for tool in tools_of(cast("Recall", memory), zone) if tool.name not in agent.tools])]


def _one_of_each(every: list[Knowledge]) -> list[Knowledge]:
    """One for each name.

    A database has one set of documents under a name, so two tenants' must not share one.
    """
    found: dict[str, Knowledge] = {}
    for one in (one for one in every if one.paths):
        if found.setdefault(one.name, one).paths != one.paths:
            raise ConfigError(
                f"Two sets of knowledge are named {one.name!r}, with different paths. Rename one."
            )
    return list(found.values())


async def _open_tool_search(toolboxes: Collection[Toolbox], sources: Sources) -> None:
    try:
        for toolbox in (one for one in toolboxes if one.agent.tool_search):
            if sources.tool_search:
                await sources.tool_search().warm((await toolbox.offered()).preamble.tools)
    except RondelError as error:
        log.warning("Tools are found only by their words for now. %s", error)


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
