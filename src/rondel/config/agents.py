"""The agents and workflows of a settings file, with their tools and knowledge."""

import pkgutil
from collections.abc import Callable, Mapping
from typing import Any

from rondel.agent import Agent, workflow
from rondel.common import checks, jsontext
from rondel.common.errors import ConfigError, nearest
from rondel.config.layout import BUILT_IN_TOOLS, MCP, keys_of
from rondel.config.models import Models
from rondel.config.source import Source
from rondel.reading import read_text, unfenced
from rondel.settings.knowledge import Knowledge
from rondel.settings.tools.sub_agent import AgentTool, HandOff, SubAgent
from rondel.settings.tools.toolset import Site, Toolset


class Agents:
    def __init__(self, source: Source, models: Models) -> None:
        self._source, self._models = source, models
        self._workflows = source.tables["workflows"]
        self._tables = source.tables["agents"] | self._workflows
        self._toolsets: dict[str, Toolset] = {}  # Agents that name one toolset share it.
        self.names = list(self._tables)

    def get(self, name: str, *, with_models: bool = True) -> Agent:
        if name not in self._tables:
            raise ConfigError(f"{self._source.name} has no agent {name!r}. {nearest(name, self._tables)}")
        return self._workflow(name) if name in self._workflows else self._agent(name, with_models)

    def with_sub_agents(self, name: str) -> list[str]:
        names = [name]
        for one in names:
            agent = self.get(one, with_models=False)
            below = [tool.agent for tool in agent.tools.values() if isinstance(tool, AgentTool)]
            # A workflow's function may run any agent.
            names += [other for other in (self.names if agent.is_workflow else below) if other not in names]
        return names

    def _agent(self, name: str, with_models: bool) -> Agent:
        source = self._source
        with source.within(f"agents.{name}"):
            table = dict(self._tables[name])
            # These are taken out first, so that their variables need be set only where models are wanted.
            models: dict[str, Any] = {key: table.pop(key) for key in ("model", "small_model") if key in table}
            tiers = checks.table("model_by_segment", table.pop("model_by_segment", {}))
            settings = source.expand(table)
            if with_models:
                settings |= self._models.chains(models) | {"model_by_segment": self._models.chains(tiers)}
            settings["knowledge"] = knowledge_in(source, settings)
            settings["skills"] = source.paths("skills", checks.listed("skills", settings.get("skills", [])))
            if isinstance(settings.get("output"), str):
                settings["output"] = self._output(settings["output"])
            if isinstance(parts := settings.get("instructions"), list):
                settings["instructions"] = [
                    source.function("instructions", part) if isinstance(part, dict) else part
                    for part in parts
                ]
            return Agent(name, **self._with_code(settings))

    def _workflow(self, name: str) -> Agent:
        with self._source.table("workflows", name) as settings:
            if "function" not in settings:
                raise ConfigError('It needs a function, such as function = "flows.py:invoice".')
            function = self._source.code(checks.text("function", settings.pop("function")))
            for other in checks.texts("agents", settings.get("agents", [])):
                checks.choice("Each of agents", other, self._tables)
            return workflow(function, name=name, **self._with_code(settings))

    def _with_code(self, settings: dict[str, Any]) -> dict[str, Any]:
        """The settings, with each name of code or of another agent replaced by what it names."""
        if "deliver" in settings:
            settings["deliver"] = [*map(self._target, checks.listed("deliver", settings["deliver"]))]
        readers: dict[str, Callable[[str], Any]] = {
            "tools": self._tool,
            "validate": self._source.code,
            "hooks": self._source.instance,
            "handoffs": self._hand_off,
        }
        for key, read in readers.items():
            if key in settings:
                settings[key] = [*map(read, checks.texts(key, settings[key]))]
        return settings

    def _output(self, reference: str) -> Any:
        if ":" in reference and not reference.lower().endswith(".json"):
            return self._source.code(reference)
        path = self._source.path(reference)
        try:
            return checks.table(f"The schema in {path}", jsontext.parse(unfenced(read_text(path)).rstrip()))
        except ValueError as error:
            raise ConfigError(f"{path} is not valid JSON: {error}.") from None

    def _target(self, target: Any) -> Any:
        if isinstance(target, dict) and isinstance(target.get("function"), str):
            return target | {"function": self._source.code(target["function"])}
        return self._source.code(target) if isinstance(target, str) and "://" not in target else target

    def _hand_off(self, reference: str) -> HandOff:
        name = reference.removeprefix("agent:")
        checks.choice("An agent in handoffs", name, self._tables)
        return HandOff(name, self._description(name))

    def _description(self, agent: str) -> str:
        return checks.text("description", self._source.expand(self._tables[agent].get("description", "")))

    def _tool(self, reference: str) -> Any:
        section, _, name = reference.partition(":")
        if section == "agent":
            checks.choice("The name after agent:", name, self._tables)
            if name in self._workflows:
                return self._workflow(name).as_tool()
            return SubAgent(name, self._description(name))
        if section not in ("mcp", "builtin"):
            return self._source.code(reference)
        if reference not in self._toolsets:
            self._toolsets[reference] = self._toolset(section, name)
            if reference == "builtin:files":
                self._distrust_downloads(self._toolsets[reference])
        return self._toolsets[reference]

    def _toolset(self, section: str, name: str) -> Toolset:
        source, tables, is_mcp = self._source, self._source.tables[section], section == "mcp"
        checks.choice(f"The name after {section}:", name, tables if is_mcp else BUILT_IN_TOOLS)
        with source.within(f"{section}.{name}"):
            cls = pkgutil.resolve_name(MCP if is_mcp else BUILT_IN_TOOLS[name])
            settings = source.expand(checks.known_keys("It", tables.get(name, {}), keys_of(cls)))
            if isinstance(settings.get("token"), dict):
                settings["token"] = source.function("token", settings["token"])
            if "command" in settings:
                settings.setdefault("cwd", ".")
            settings |= {key: source.paths(key, settings[key]) for key in cls.paths if key in settings}
            toolset: Toolset = cls(name, **settings) if is_mcp else cls(**settings)
            return toolset

    def _distrust_downloads(self, files: Any) -> None:
        """Marks the file tools as untrusted if the file's shell can download into their workspace.

        A runtime would see that for itself, but a command may load one agent without the one with the shell.
        """
        table = self._source.tables["builtin"].get("shell", {})
        if files.untrusted is None and (table.get("sandbox") is False or table.get("untrusted") is True):
            site = Site(self._source.folder).shared_by([self._tool("builtin:shell")])
            files.untrusted = files.is_untrusted(site) or None


def knowledge_named(source: Source, name: str) -> Knowledge:
    checks.choice("knowledge", name, source.tables["knowledge"])
    with source.table("knowledge", name) as settings:
        paths = source.paths("paths", checks.listed("paths", settings.get("paths", [])))
        return Knowledge(name, **settings | {"paths": paths})


def knowledge_in(source: Source, settings: Mapping[str, Any]) -> list[Knowledge]:
    """What an agent's or a tenant's table lists."""
    return [knowledge_named(source, one) for one in checks.listed("knowledge", settings.get("knowledge", []))]
