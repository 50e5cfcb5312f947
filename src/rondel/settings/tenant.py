"""Tenants, their rules, and the regions that they may be pinned to."""

import os
from collections.abc import Mapping
from dataclasses import field
from fnmatch import fnmatchcase
from typing import Annotated

from rondel.common.checks import Many, checker, rule
from rondel.common.declare import Kept, Named, Table, check_fields, setting, settings, written
from rondel.settings.agent import ModelList, Models, as_models
from rondel.settings.embedder import Embedder
from rondel.settings.knowledge import KnowledgeList
from rondel.settings.spend import Spend, SpendSetting
from rondel.settings.values.retention import Periods, Retention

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


def as_tones(tones: object) -> dict[str, str]:
    return {} if tones is None else checker(Mapping[str, str])("tones", tones)
