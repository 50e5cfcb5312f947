"""All that a driver needs to work on one agent's runs."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rondel.breaker.small_model import Books, SmallModel
from rondel.common.secrets import Secrets
from rondel.core.ending import Finished
from rondel.models.endpoint import Endpoint
from rondel.settings.agent import AgentSettings
from rondel.settings.otel import Otel
from rondel.settings.spend import SpendCap
from rondel.settings.tenant import DEFAULT_TENANT, Tenancy, Tenant
from rondel.store.journals.journal import RunRef
from rondel.tools.execute import Executor
from rondel.tools.toolbox import OfferedTools, Toolbox
from rondel.turn.retrieval import Sources

if TYPE_CHECKING:
    from rondel.ring.spares import Spares


class AgentModels(NamedTuple):
    """An agent's models. Each list is in fallback order."""

    main: list[Endpoint]
    small: list[Endpoint]
    by_segment: Mapping[str, list[Endpoint]]

    def every(self) -> list[Endpoint]:
        return [*self.main, *self.small, *(one for tier in self.by_segment.values() for one in tier)]


class Crew(NamedTuple):
    agent: AgentSettings
    lineup: AgentModels
    toolbox: Toolbox
    executor: Executor
    deps: Any
    secrets: Secrets
    sources: Sources
    tenancy: Tenancy
    tenant_lineups: Mapping[str, AgentModels]  # For the tenants that have a model of their own.
    others: Mapping[str, "Crew"]  # By name, for its sub-agents.
    otel: Otel | None = None
    spares: "Spares | None" = None
    # Set for one run.
    tenant: Tenant = Tenant(DEFAULT_TENANT)
    tier: str | None = None
    # In a fork, the original's results, by agent and fingerprint.
    recorded: Mapping[tuple[str, str], Sequence[Finished]] = {}

    def serving(self, tenant_name: str) -> "Crew":
        """With today's rules for that tenant. Raises ConfigError if it is not served here."""
        tenant, sources = self.tenancy.rules(tenant_name), self.sources
        if tenant.knowledge or tenant.tones:
            knowledge = [*sources.knowledge, *(one.name for one in tenant.knowledge)]
            sources = sources._replace(knowledge=knowledge, tones={**sources.tones, **tenant.tones})
        return self._replace(
            tenant=tenant, sources=sources, lineup=self.tenant_lineups.get(tenant.name, self.lineup)
        )

    async def kit(self) -> OfferedTools:
        return await self.toolbox.kit_for(self.tenant)

    @property
    def endpoints(self) -> list[Endpoint]:
        return self.lineup.by_segment.get(self.tier or "", self.lineup.main)

    @property
    def window(self) -> int | None:
        return min((one.window for one in self.endpoints if one.window), default=None)

    def spend_caps(self, run: RunRef) -> list[SpendCap]:
        """A sub-agent's run is under its root's."""
        who = run.top.identity
        caps = self.others[who.agent].agent.spend.caps(who.tenant, who.user, who.agent)
        return caps + self.tenant.spend.caps(who.tenant, who.user, None)

    def asker(self, books: Books, run: RunRef, seconds: float) -> SmallModel:
        return SmallModel(books, self.lineup.small, self.spend_caps(run), self.secrets, seconds)
