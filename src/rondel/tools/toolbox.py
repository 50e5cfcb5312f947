"""An agent's tools as they stand: its functions, and whatever its toolsets offer just now."""

import asyncio
import dataclasses
import functools
import logging
import operator
from collections.abc import Callable, Collection, Container, Sequence
from typing import Any, NamedTuple

from rondel.common.errors import ConfigError
from rondel.core.calls.messages import Preamble
from rondel.core.waits.pauses import Pause
from rondel.settings.agent import AgentSettings
from rondel.settings.tenant import Tenant
from rondel.settings.tools.tool import Tool, ToolContext
from rondel.settings.tools.toolset import Catalog, PersonalCatalog, Workspace, fixed
from rondel.tools.execute import Executor, Raised, Returned

log = logging.getLogger("rondel")

_LISTING_SECONDS = 300
_CITE = "Every answer must cite a source that you were shown, by its marker, such as [K1] or [T1]."


class OfferedTools(NamedTuple):
    tools: dict[str, Tool[..., Any]]
    preamble: Preamble

    def without(self, names: Container[str]) -> "OfferedTools":
        told = [one for one in self.preamble.tools if one["name"] not in names]
        kept = {name: tool for name, tool in self.tools.items() if name not in names}
        return OfferedTools(kept, dataclasses.replace(self.preamble, tools=told))


class Toolbox:
    def __init__(self, agent: AgentSettings, catalogs: Sequence[Catalog], own: Collection[str] = ()) -> None:
        self.agent = agent
        self.own = own  # The names of the tools whose definitions are one person's.
        self.workspace: Workspace | None = None  # Set only on the one that an agent is opened with.
        self._catalogs = catalogs
        self._personal = {
            place: one for place, one in enumerate(catalogs) if isinstance(one, PersonalCatalog)
        }
        self._offers: list[Any] = [None] * len(catalogs)
        self._offered = OfferedTools(agent.tools, agent.preamble)
        self._by_rules: dict[object, tuple[OfferedTools, OfferedTools]] = {}

    async def of_person(
        self, context: Callable[[], ToolContext], executor: Executor
    ) -> tuple["Toolbox", dict[str, Pause]]:
        """The tools as one person is offered them, and by server the sign-ins that would bring more."""
        if not self._personal:
            return self, {}
        sign_ins: dict[str, Pause] = {}

        async def theirs(catalog: PersonalCatalog) -> Sequence[Tool[..., Any]]:
            if not catalog.needs_credentials:
                return await catalog.listed_for(context())
            # The user's own function may fetch them, so it is given what a tool is given.
            ending = await executor.start(functools.partial(catalog.listed_for, context()), _LISTING_SECONDS)
            if isinstance(ending, Raised) and isinstance(ending.error, Pause):
                sign_ins[ending.error.state["server"]] = ending.error
            elif isinstance(ending, Raised):
                log.warning("A person's tools could not be listed, for a %s.", type(ending.error).__name__)
            return ending.value if isinstance(ending, Returned) else ()

        return await self._with(await asyncio.gather(*map(theirs, self._personal.values()))), sign_ins

    async def as_recorded(self, definitions: Sequence[dict[str, Any]]) -> "Toolbox":
        """For a replay, which uses nobody's credentials."""
        return await self._with(
            [
                one.as_recorded(definitions) if one.needs_credentials else await one()
                for one in self._personal.values()
            ]
        )

    async def without(self, name: str) -> "Toolbox":
        """Leaves out a tool that one of the toolsets offers."""
        kept = [[tool for tool in await catalog() if tool.name != name] for catalog in self._catalogs]
        return Toolbox(self.agent, [*map(fixed, kept)], self.own)

    async def _with(self, lists: Sequence[Sequence[Tool[..., Any]]]) -> "Toolbox":
        catalogs, own = list(self._catalogs), set[str]()
        for place, tools in zip(self._personal, lists, strict=True):
            if tools is not (everyones := await catalogs[place]()):
                catalogs[place] = fixed(tools)
                shared = {tool.name: tool.definition() for tool in everyones}
                own |= {tool.name for tool in tools if tool.definition() != shared.get(tool.name)}
        return self if catalogs == list(self._catalogs) else Toolbox(self.agent, catalogs, own)

    async def offered_to(self, tenant: Tenant) -> OfferedTools:
        """The model is never told of a tool that its tenant may not use."""
        whole = await self.offered()
        if tenant.tools is None and not tenant.require_citations:
            return whole
        rules = None if tenant.tools is None else tuple(tenant.tools), tenant.require_citations
        if rules not in self._by_rules or self._by_rules[rules][0] is not whole:
            tools = {name: tool for name, tool in whole.tools.items() if tenant.allows(name)}
            preamble = self.agent.preamble_with(tools.values(), _CITE if tenant.require_citations else "")
            self._by_rules[rules] = whole, OfferedTools(tools, preamble)
        return self._by_rules[rules][1]

    async def offered(self, *, strict: bool = False) -> OfferedTools:
        """Two tools with one name are an error if `strict`. Later, with runs under way, the first wins."""
        if not self._catalogs:
            return self._offered
        offers = await asyncio.gather(*(catalog() for catalog in self._catalogs))
        if any(map(operator.is_not, offers, self._offers)):
            tools = dict(self.agent.tools)
            for tool in (tool for offer in offers for tool in offer):
                if tools.setdefault(tool.name, tool) is not tool:
                    clash = f"The agent {self.agent.name} has two tools named {tool.name!r}. Rename one."
                    if strict:
                        raise ConfigError(clash)
                    log.warning("%s", clash)
            self._offers, self._offered = (
                offers,
                OfferedTools(tools, self.agent.preamble_with(tools.values())),
            )
        return self._offered
