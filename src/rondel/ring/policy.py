"""Today's settings for one run. They are never stored, so a run that is resumed follows the new ones."""

from typing import NamedTuple

from rondel.common.secrets import Secrets
from rondel.settings.agent import AgentSettings
from rondel.settings.tenant import Tenant


class Policy(NamedTuple):
    agent: AgentSettings
    tenant: Tenant
    secrets: Secrets

    @property
    def cites(self) -> bool:
        """Whether the model is shown a marker on each result, to cite it by."""
        agent, tenant, _ = self
        return bool(agent.memory or agent.knowledge or tenant.knowledge or tenant.require_citations)
