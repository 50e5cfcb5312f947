"""What an open runtime searches: memory, knowledge and tools. Each is loaded at its first use."""

import contextlib
import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple
from zoneinfo import ZoneInfo

from rondel.models.endpoint import Transport
from rondel.service.base import Parts
from rondel.settings.embedder import Embedder
from rondel.settings.model import Model
from rondel.settings.tenant import Tenant
from rondel.store.database import Database
from rondel.turn.retrieval import Sources

if TYPE_CHECKING:
    from rondel.embedding.tool_search import ToolSearch
    from rondel.embedding.vectors import Vectors
    from rondel.knowledge.library import Library
    from rondel.memory.people import Memory
    from rondel.memory.recall import Recall


class SearchSettings(NamedTuple):
    embedder: Embedder
    env: Mapping[str, str]
    tones: dict[str, str]
    zone: ZoneInfo | None
    model: list[Model]  # In place of the agents' own.


class Search:
    """What it loads is closed with `stack`."""

    def __init__(
        self, stack: contextlib.AsyncExitStack, db: Database, parts: Parts, settings: SearchSettings
    ) -> None:
        self._stack, self._db, self._parts, self._settings = stack, db, parts, settings

    def sources(self, looked_up: Tenant | None) -> Sources:
        """For the turns of a tenant that was looked up, or else of those that are listed."""
        agents, tones = self._parts.every_agent.values(), self._settings.tones
        tenants = [looked_up] if looked_up else list(self._parts.tenancy.served.values())
        segments = {segment for table in (tones, *(one.tones for one in tenants)) for segment in table}
        needs_profile = segments - {"default"} or any(
            agent.memory or agent.model_by_segment or agent.needs_the_time for agent in agents
        )
        knowledge = [one for agent in agents for one in agent.knowledge]
        knowledge += [one for tenant in tenants for one in tenant.knowledge]
        return Sources(
            self.memory._recall if needs_profile else None,
            self.library if knowledge else None,
            tones,
            untrusted={one.name for one in knowledge if one.untrusted},
            zone=self._settings.zone,
            tool_search=lambda: self._tool_search,
        )

    @functools.cached_property
    def memory(self) -> "Memory":
        from rondel.memory.people import Memory

        return Memory(self._db, self._vectors, self._parts.tenancy.find)

    def recall_if_loaded(self) -> "Recall | None":
        return self.memory._recall if "memory" in vars(self) else None

    @functools.cached_property
    def library(self) -> "Library":
        from rondel.knowledge.library import Library

        return Library(self._db, self._vectors)

    @functools.cached_property
    def _tool_search(self) -> "ToolSearch":
        from rondel.embedding.tool_search import ToolSearch

        search = ToolSearch(self._vectors)
        self._stack.push_async_callback(search.close)
        return search

    @functools.cached_property
    def _vectors(self) -> "Vectors":
        from rondel.embedding.vectors import Vectors

        vectors = Vectors(self._settings.embedder, self._settings.env, download=not self._is_scripted())
        self._stack.push_async_callback(vectors.close)
        return vectors

    def _is_scripted(self) -> bool:
        """Whether every model is scripted, as in a user's tests, which must download nothing."""
        agents = (agent for agent in self._parts.every_agent.values() if not agent.is_workflow)
        chains = [self._settings.model or agent.models for agent in agents]
        return bool(chains) and all(chain and isinstance(chain[0], Transport) for chain in chains)
