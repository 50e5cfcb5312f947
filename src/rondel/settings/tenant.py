"""Tenants, their rules, and the regions that they may be pinned to."""

import os
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.core.money import Dollars
from rondel.settings.agent import Models, as_knowledge, as_models
from rondel.settings.embedder import Embedder
from rondel.settings.knowledge import Knowledge
from rondel.settings.retention import as_retention
from rondel.settings.spend import Spend, as_spend

DEFAULT_TENANT = "default"


class Tenant:
    """`tools` and `approval` hold tools' names, in which `*` stands for anything."""

    def __init__(
        self,
        name: str,
        *,
        region: str | None = None,
        model: Models | None = None,
        tools: Sequence[str] | None = None,
        approval: Sequence[str] = (),
        require_citations: bool = False,
        knowledge: Sequence[Knowledge | str] = (),
        tones: Mapping[str, str] | None = None,
        spend: Spend | Mapping[str, Dollars] | None = None,
        retention: Mapping[str, str] | None = None,
    ) -> None:
        self.name = checks.text("A tenant's name", name)
        self.region = None if region is None else checks.text("region", region)
        self.models = as_models(model)
        self.tools = None if tools is None else _names("tools", tools)
        self.approval = _names("approval", approval)
        self.require_citations = checks.flag("require_citations", require_citations)
        self.knowledge = as_knowledge(knowledge)
        self.tones = as_tones(tones)
        self.spend = as_spend(spend)
        self.retention = as_retention(retention)

    def __repr__(self) -> str:
        return f"Tenant({self.name!r})"

    def allows(self, tool: str) -> bool:
        return self.tools is None or any(fnmatchcase(tool, name) for name in self.tools)

    def must_approve(self, tool: str) -> bool:
        return any(fnmatchcase(tool, name) for name in self.approval)


class Region:
    """A database of its own, and the only models and embedder that its tenants' text may reach."""

    def __init__(
        self, name: str, *, db: str | os.PathLike[str], models: Models, embedder: Embedder | None = None
    ) -> None:
        self.name = checks.text("A region's name", name)
        self.db = db
        self.models = as_models(models or ())
        self.embedder = embedder or Embedder()

    def __repr__(self) -> str:
        return f"Region({self.name!r})"


class Tenancy:
    """Whom one runtime serves: the tenants of its region. Where none is declared, any name is a tenant."""

    def __init__(self, tenants: Sequence[Tenant], regions: Sequence[Region], region: str | None) -> None:
        self._declared = checks.named("tenants", tenants, Tenant)
        by_name = checks.named("regions", regions, Region)
        for name in (region, *(tenant.region for tenant in self._declared.values())):
            if name is not None:
                checks.choice("region", name, by_name)
        self.region = None if region is None else by_name[region]
        self.served = {name: tenant for name, tenant in self._declared.items() if tenant.region == region}
        self._plain = Tenant(DEFAULT_TENANT)

    def rules(self, name: str) -> Tenant:
        """Raises ConfigError for a tenant that is unknown, or is another region's."""
        tenant = self._declared.get(name, self._plain)
        if tenant is self._plain and self._declared and name != DEFAULT_TENANT:
            raise ConfigError(f"There is no tenant {name!r}. Declare it under tenants.")
        if tenant.region != (self.region and self.region.name):
            where = f"the region {tenant.region}" if tenant.region else "no region"
            raise ConfigError(f"The tenant {name} belongs to {where}, and is not served here.")
        return tenant

    def owners_of(self, knowledge: str) -> list[str]:
        return [
            name
            for name, one in self._declared.items()
            if any(own.name == knowledge for own in one.knowledge)
        ]

    def is_elsewhere(self, name: str) -> bool:
        known = name in self._declared or name == DEFAULT_TENANT
        return known and self._declared.get(name, self._plain).region != (self.region and self.region.name)


def as_tones(tones: object) -> dict[str, str]:
    table = checks.table("tones", {} if tones is None else tones)
    return {segment: checks.text(f"tones.{segment}", tone) for segment, tone in table.items()}


def _names(what: str, listed: object) -> list[str]:
    names = [checks.text(f"Each of {what}", name) for name in checks.listed(what, listed)]
    if wrong := [name for name in names if ":" in name]:
        raise ConfigError(
            f"{what} takes the names that the model sees, such as refund or time__*, not {wrong[0]!r}."
        )
    return names
