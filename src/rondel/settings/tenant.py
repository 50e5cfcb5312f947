"""Tenants, their rules, and the regions that they may be pinned to."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import field
from fnmatch import fnmatchcase
from typing import Annotated

from rondel.common import checks
from rondel.common.checks import Many, checker, rule
from rondel.common.declare import Kept, Named, Table, check_fields, setting, settings, written
from rondel.common.errors import ConfigError
from rondel.settings.agent import ModelList, Models, as_models
from rondel.settings.embedder import Embedder
from rondel.settings.knowledge import KnowledgeList
from rondel.settings.retention import Periods, Retention
from rondel.settings.spend import Spend, SpendSetting

DEFAULT_TENANT = "default"
_ToolName = Annotated[
    str, rule(lambda name: ":" not in name, "takes the names that the model sees, such as refund or time__*.")
]
_Embedder = Kept[Embedder, Annotated[Embedder, written(Embedder)] | None]


@settings
class Tenant(Named):
    """`tools` and `approval` hold tools' names, in which `*` stands for anything."""

    region: str | None = setting(None, "The region that its data and its model calls stay in.")
    model: Models | None = setting(None, "Takes the place of its agents' models.")
    tools: Many[_ToolName] | None = setting(None, "The only tools that its runs may use.")
    approval: Many[_ToolName] = setting((), "Tools that always wait for approval.")
    require_citations: bool = setting(False, "Whether an answer must cite its sources.")
    knowledge: KnowledgeList = setting((), "Knowledge that only this tenant's runs search.")
    tones: Table[str] = setting(None, "A tone for each segment of the profile.")
    spend: SpendSetting = setting(None, "Daily and monthly caps on all its runs together.")
    retention: Kept[Retention, Periods | None] = setting(None, "How long runs and memories are kept.")

    def __post_init__(self) -> None:
        check_fields(self)
        self.models = as_models(self.model)
        self.tones = self.tones or {}
        self.spend = self.spend or Spend()
        self.retention = self.retention or Retention()

    def allows(self, tool: str) -> bool:
        return self.tools is None or any(fnmatchcase(tool, name) for name in self.tools)

    def must_approve(self, tool: str) -> bool:
        return any(fnmatchcase(tool, name) for name in self.approval)


@settings
class Region(Named):
    """A database of its own, and the only models and embedder that its tenants' text may reach."""

    db: Annotated[str | os.PathLike[str], written(str)]
    models: ModelList = field()
    embedder: _Embedder = setting(None, "The embedder for its tenants' text.")

    def __post_init__(self) -> None:
        check_fields(self)
        self.embedder = self.embedder or Embedder()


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
    return {} if tones is None else checker(Mapping[str, str])("tones", tones)
