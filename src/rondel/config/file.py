"""The settings file. Its keys are the arguments of `Runtime`, `Model` and `Agent`."""

import contextlib
import functools
import os
import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from rondel.agent import Agent, workflow
from rondel.common import checks, jsontext, zones
from rondel.common.errors import ConfigError, nearest
from rondel.common.secrets import Secrets, named_as_secret
from rondel.config import code
from rondel.config.environment import expand, read_dotenv
from rondel.config.layout import BUILT_IN_TOOLS, MCP, TopLevel, WorkflowTable, keys_of
from rondel.deployment.setup import ByName
from rondel.models.providers import provider_of
from rondel.reading import read_text
from rondel.reading.toml import read_toml
from rondel.settings.channel import Channel
from rondel.settings.embedder import Embedder
from rondel.settings.fleet import Fleet
from rondel.settings.knowledge import Knowledge
from rondel.settings.model import Model
from rondel.settings.otel import Otel
from rondel.settings.server import Server
from rondel.settings.tenant import DEFAULT_TENANT, Region, Tenant
from rondel.settings.tools.sub_agent import AgentTool, HandOff, SubAgent
from rondel.settings.tools.toolset import Site, Toolset
from rondel.tools.deps import Opener
from rondel.tools.results import describe_error
from rondel.triggers.settings import Trigger

T = TypeVar("T")

_WORKER_KEYS = ("lease_seconds", "drain_seconds", "concurrency")
_TOP_KEYS = keys_of(TopLevel)
_OVERRIDES = {*_TOP_KEYS, "worker", "model", "env", "region"} - {
    "mcp",
    "builtin",
    "knowledge",
    "find_tenant",
    "workflows",
}
_BUILT_IN = {"agents": {"assistant": {"instructions": "You are a helpful assistant. Answer briefly."}}}


class _Models(Mapping[str, Model]):
    """Those under [models], each read at its first use. Called, it also gives one that is spelt out."""

    def __init__(self, names: list[str], find: Callable[[str], Model]) -> None:
        self._names, self._find = names, find

    def __call__(self, name: str) -> Model:
        return self._find(name)

    def __getitem__(self, name: str) -> Model:
        if name not in self._names:
            raise KeyError(name)
        return self._find(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class Config:
    """Reads each part when it is asked for, so that listing runs needs no API key and imports no tool."""

    def __init__(self, settings: Mapping[str, Any], folder: Path, name: str) -> None:
        self.name = name
        self.region: str | None = None
        self._folder = folder
        self.dotenv = read_dotenv(folder)
        self.env = self.dotenv | {
            name: value for name, value in os.environ.items() if value or name not in self.dotenv
        }
        self._used: dict[str, str] = {}
        self._models: dict[str, Model] = {}
        self._toolsets: dict[str, Toolset] = {}
        with self._within():
            self._settings = checks.known_keys("The top level", settings, _TOP_KEYS)
            self._model_tables = self._tables("models", keys_of(Model))
            self._toolset_tables = {section: self._tables(section) for section in ("mcp", "builtin")}
            self._knowledge_tables = self._tables("knowledge", keys_of(Knowledge))
            self._trigger_tables = self._tables("triggers", keys_of(Trigger))
            self._channel_tables = self._tables("channels", keys_of(Channel))
            self._region_tables = self._tables("regions", keys_of(Region))
            self._tenant_tables = self._tables("tenants", keys_of(Tenant))
            self._agent_tables = self._tables("agents", keys_of(Agent))
            self._workflow_tables = self._tables("workflows", keys_of(WorkflowTable))
            if both := self._agent_tables.keys() & self._workflow_tables.keys():
                raise ConfigError(f"{min(both)} names both an agent and a workflow. Rename one.")
            self._agent_tables = self._agent_tables | self._workflow_tables

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        file = Path(path).expanduser()
        return cls(read_toml(file), file.absolute().parent.resolve(), str(file))

    @classmethod
    def built_in(cls) -> Self:
        return cls(_BUILT_IN, Path.cwd(), "The built-in settings")

    @property
    def agent_names(self) -> list[str]:
        return list(self._agent_tables)

    @property
    def model_names(self) -> list[str]:
        return list(self._model_tables)

    @property
    def region_names(self) -> list[str]:
        return list(self._region_tables)

    def choose_region(self, region: str | None, tenant: str | None = None) -> None:
        """From now on `db`, the embedder and the models are those of the region, or of the tenant's."""
        if tenant is not None:
            if tenant not in self._tenant_tables and "find_tenant" in self._settings:
                return self.choose_region(region)  # Only the function knows it, so --region must say.
            if self._tenant_tables and tenant != DEFAULT_TENANT:
                checks.choice("The tenant", tenant, self._tenant_tables)
            own = self._expand(self._tenant_tables.get(tenant, {}).get("region"))
            if region not in (None, own):
                raise ConfigError(f"The tenant {tenant} is not in the region {region}.")
            region = own
        if region is not None:
            checks.choice("The region", region, self._region_tables)
        self.region = region

    @property
    def db(self) -> str:
        # RONDEL_DB names the main database, where a pinned tenant's data must never go.
        if self.region:
            with self._within(f"regions.{self.region}"):
                return self._database(
                    checks.text("db", self._expand(self._region_tables[self.region].get("db")))
                )
        if override := os.environ.get("RONDEL_DB"):
            return override
        with self._within("db"):
            db = self.dotenv.get("RONDEL_DB") or self._expand(self._settings.get("db", "rondel.db"))
            return self._database(checks.text("It", db))

    def _database(self, db: str) -> str:
        return db if db in (":memory:", "") or "://" in db else str(self._path(db))

    def runtime_arguments(self, overrides: Mapping[str, Any], only: str | None = None) -> dict[str, Any]:
        """`only` names the one agent to load."""
        given = checks.known_keys("from_config", overrides, _OVERRIDES)
        self.env = dict(given.get("env") or self.env)
        works = given.get("worker", True)
        if given.get("region") is not None and "regions" not in given:
            self.choose_region(given["region"])
        given.setdefault("region", self.region)
        if given.get("model") is not None:
            chosen = self._models_named(given["model"], Path.cwd())
            named = given["model"] if isinstance(given["model"], list | tuple) else [given["model"]]
            is_ours = "env" not in given and all(isinstance(one, str) for one in named)
            given["model"] = ByName(chosen) if is_ours else chosen
        given.setdefault(
            "models", _Models(self.model_names, functools.partial(self._model_named, folder=self._folder))
        )
        if "db" not in given:
            given["db"] = self.db
        with_models = bool(works) and given.get("model") is None
        if "agents" not in given:
            given["agents"] = [
                self.agent(name, with_models=with_models)
                for name in (self.with_sub_agents(only) if only else self.require_agents())
            ]
        if works and "deps" in self._settings and "deps" not in given:
            given["deps"] = self.deps()
        if works and "deps_per_call" in self._settings and "deps_per_call" not in given:
            with self._within("deps_per_call"):
                given["deps_per_call"] = self._code(
                    checks.text("It", self._expand(self._settings["deps_per_call"]))
                )
        parts: dict[str, Callable[[], Any]] = {
            "embedder": self.embedder,
            "tones": self.tones,
            "timezone": self.timezone,
            "otel": self.otel,
            "fleet": self.fleet,
            "tenants": lambda: [*self.tenants(with_models=with_models), *self.tenant_finders()],
            "regions": functools.partial(self.regions, with_models=bool(works)),
        }
        # A command that works on one thread needs no webhook's secret.
        if works != "own" and not only:
            parts |= {"triggers": self.triggers, "channels": self.channels, "server": self.server}
        given |= {key: read() for key, read in parts.items() if key not in given}
        secrets = [*self.secrets(), *checks.listed("secrets", given.get("secrets", []))]
        return {**self.worker_settings(), **given, "env": self.env, "secrets": secrets}

    def with_sub_agents(self, name: str) -> list[str]:
        names = [name]
        for one in names:
            agent = self.agent(one, with_models=False)
            below = [tool.agent for tool in agent.tools.values() if isinstance(tool, AgentTool)]
            # A workflow's function may run any agent.
            names += [
                other for other in (self.agent_names if agent.is_workflow else below) if other not in names
            ]
        return names

    def require_agents(self) -> list[str]:
        if not self._agent_tables:
            raise ConfigError(f"{self.name} has no agents. Add a table such as [agents.assistant].")
        return self.agent_names

    def worker_settings(self) -> dict[str, Any]:
        return {key: self._settings[key] for key in _WORKER_KEYS if key in self._settings}

    def deps(self) -> Opener | None:
        if "deps" not in self._settings:
            return None
        with self._within("deps"):
            return Opener(code.load(checks.text("It", self._expand(self._settings["deps"])), self._folder))

    def embedder(self) -> Embedder | None:
        settings = self._region_tables[self.region] if self.region else self._settings
        if "embedder" not in settings:
            return None
        made = self._made(Embedder, "embedder", settings)
        if made.provider == "local" and made.id and (made.id[0] == "." or (self._folder / made.id).is_dir()):
            return Embedder(_with_full_path(made.name, self._folder), rerank=made.rerank)
        return made

    def _made(self, cls: Callable[..., T], key: str, parent: Mapping[str, Any]) -> T:
        with self._within(key):
            return cls(**self._expand(checks.known_keys("It", parent.get(key, {}), keys_of(cls))))

    def tones(self) -> Any:
        with self._within("tones"):
            return self._expand(self._settings.get("tones", {}))

    def timezone(self) -> str | None:
        if "timezone" not in self._settings:
            return None
        with self._within("timezone"):
            return zones.checked("It", self._expand(self._settings["timezone"])).key

    def tenants(self, *, with_models: bool = True) -> list[Tenant]:
        made = []
        for name, table in self._tenant_tables.items():
            with self._within(f"tenants.{name}"):
                settings = self._expand({key: value for key, value in table.items() if key != "model"})
                if "model" in table and with_models and settings.get("region") == self.region:
                    settings |= self._models_by_key({"model": table["model"]})
                names = checks.listed("knowledge", settings.get("knowledge", []))
                made.append(Tenant(name, **settings | {"knowledge": [self.knowledge(one) for one in names]}))
        return made

    def tenant_finders(self) -> list[Any]:
        if "find_tenant" not in self._settings:
            return []
        with self._within("find_tenant"):
            reference = checks.text("It", self._expand(self._settings["find_tenant"]))
            if not callable(function := code.load(reference, self._folder)):
                raise ConfigError("It must name a function from a tenant's name to a Tenant, or None.")
            return [function]

    def regions(self, *, with_models: bool = True) -> list[Region]:
        """Of any region but the chosen one only the name is read, so its keys need not be set here."""
        made = [Region(name, db="", models="local") for name in self._region_tables if name != self.region]
        if self.region:
            with self._within(f"regions.{self.region}"):
                names = self._expand(checks.listed("models", self._region_tables[self.region].get("models")))
                models = self._models_named(names, self._folder) if with_models else names
                made.append(Region(self.region, db=self.db, models=models, embedder=self.embedder()))
        return made

    def otel(self) -> Otel | None:
        return self._made(Otel, "otel", self._settings) if "otel" in self._settings else None

    def fleet(self) -> Fleet | None:
        if "fleet" not in self._settings:
            return None
        with self._within("fleet"):
            settings = self._expand(checks.known_keys("It", self._settings["fleet"], keys_of(Fleet)))
            files = {key: str(self._paths(key, settings[key])) for key in Fleet.paths if key in settings}
            return Fleet(**settings | files)

    def server(self) -> Server:
        return self._made(Server, "server", self._settings)

    @property
    def knowledge_names(self) -> list[str]:
        return list(self._knowledge_tables)

    def knowledge(self, name: str) -> Knowledge:
        checks.choice("knowledge", name, self._knowledge_tables)
        with self._within(f"knowledge.{name}"):
            settings = self._expand(self._knowledge_tables[name])
            paths = self._paths("paths", checks.listed("paths", settings.get("paths", [])))
            return Knowledge(name, **settings | {"paths": paths})

    def triggers(self) -> list[Trigger]:
        made = []
        for name, table in self._trigger_tables.items():
            with self._within(f"triggers.{name}"):
                made.append(Trigger(name, **self._expand(table)))
        return made

    @property
    def channel_names(self) -> list[str]:
        return list(self._channel_tables)

    def channels(self) -> list[Channel]:
        return [*map(self.channel, self._channel_tables)]

    def channel(self, name: str) -> Channel:
        with self._within(f"channels.{name}"):
            settings = self._expand(self._channel_tables[name])
            if isinstance(kind := settings.get("kind"), str) and ":" in kind:
                settings["kind"] = self._hook(kind)
            return Channel(name, **settings)

    def secrets(self) -> list[str]:
        with self._within("secrets"):
            listed = checks.texts("secrets", self._expand(self._settings.get("secrets", [])))
            return listed + self._secrets_by_name()

    def _secrets_by_name(self) -> list[str]:
        return named_as_secret(self.dotenv) + named_as_secret(
            {name: self.env.get(name, "") for name in self.dotenv} | self._used
        )

    def agent(self, name: str, *, with_models: bool = True) -> Agent:
        if name not in self._agent_tables:
            raise ConfigError(f"{self.name} has no agent {name!r}. {nearest(name, self._agent_tables)}")
        if name in self._workflow_tables:
            return self._workflow(name)
        with self._within(f"agents.{name}"):
            table = dict(self._agent_tables[name])
            models: dict[str, Any] = {key: table.pop(key) for key in ("model", "small_model") if key in table}
            tiers = checks.table("model_by_segment", table.pop("model_by_segment", {}))
            settings = self._expand(table)
            if with_models:
                settings |= self._models_by_key(models) | {"model_by_segment": self._models_by_key(tiers)}
            names = checks.listed("knowledge", settings.get("knowledge", []))
            settings["knowledge"] = [self.knowledge(name) for name in names]
            settings["skills"] = self._paths("skills", checks.listed("skills", settings.get("skills", [])))
            settings["deliver"] = [
                self._target(one) for one in checks.listed("deliver", settings.get("deliver", []))
            ]
            settings["tools"] = [self._tool(one) for one in checks.texts("tools", settings.get("tools", []))]
            if isinstance(settings.get("output"), str):
                settings["output"] = self._output(settings["output"])
            if isinstance(parts := settings.get("instructions"), list):
                settings["instructions"] = [*map(self._instruction, parts)]
            for key, read in (("validate", self._code), ("hooks", self._hook), ("handoffs", self._hand_off)):
                settings[key] = [*map(read, checks.texts(key, settings.get(key, [])))]
            return Agent(name, **settings)

    def _workflow(self, name: str) -> Agent:
        with self._within(f"workflows.{name}"):
            settings = self._expand(self._workflow_tables[name])
            if "function" not in settings:
                raise ConfigError('It needs a function, such as function = "flows.py:invoice".')
            function = self._code(checks.text("function", settings.pop("function")))
            for key, read in (("tools", self._tool), ("hooks", self._hook)):
                settings |= {key: [*map(read, checks.texts(key, settings[key]))]} if key in settings else {}
            if "deliver" in settings:
                settings["deliver"] = [*map(self._target, checks.listed("deliver", settings["deliver"]))]
            for other in checks.texts("agents", settings.get("agents", [])):
                checks.choice("Each of agents", other, self._agent_tables)
            return workflow(function, name=name, **settings)

    def _code(self, reference: str) -> Any:
        return code.load(reference, self._folder)

    def _instruction(self, part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        function = checks.known_keys("A table in instructions", part, ["function"]).get("function")
        return self._code(checks.text("function", function))

    def _hook(self, reference: str) -> Any:
        """A file cannot call a class, so one that it names is made with no arguments."""
        if not isinstance(hook := self._code(reference), type):
            return hook
        try:
            return hook()
        except Exception as error:
            raise ConfigError(f"{reference} cannot be made: {describe_error(error)}") from None

    def _hand_off(self, reference: str) -> HandOff:
        name = reference.removeprefix("agent:")
        checks.choice("An agent in handoffs", name, self._agent_tables)
        return HandOff(name, self._description(name))

    def _description(self, agent: str) -> str:
        return checks.text("description", self._expand(self._agent_tables[agent].get("description", "")))

    def _models_by_key(self, names: dict[str, Any]) -> dict[str, list[Any]]:
        return {key: self._models_named(self._expand(name), self._folder) for key, name in names.items()}

    def _target(self, target: Any) -> Any:
        if isinstance(target, dict) and isinstance(target.get("function"), str):
            return target | {"function": code.load(target["function"], self._folder)}
        return code.load(target, self._folder) if isinstance(target, str) and "://" not in target else target

    def _tool(self, reference: str) -> Any:
        section, _, name = reference.partition(":")
        if section == "agent":
            checks.choice("The name after agent:", name, self._agent_tables)
            if name in self._workflow_tables:
                return self._workflow(name).as_tool()
            return SubAgent(name, self._description(name))
        if section not in self._toolset_tables:
            return code.load(reference, self._folder)
        if reference not in self._toolsets:
            tables = self._toolset_tables[section]
            checks.choice(f"The name after {section}:", name, tables if section == "mcp" else BUILT_IN_TOOLS)
            with self._within(f"{section}.{name}"):
                cls = pkgutil.resolve_name(MCP if section == "mcp" else BUILT_IN_TOOLS[name])
                named = [name] if section == "mcp" else []
                settings = self._expand(checks.known_keys("It", tables.get(name, {}), keys_of(cls)))
                if isinstance(token := settings.get("token"), dict):
                    function = checks.known_keys("token", token, ["function"]).get("function")
                    settings["token"] = code.load(checks.text("token.function", function), self._folder)
                if "command" in settings:
                    settings.setdefault("cwd", ".")
                settings |= {key: self._paths(key, settings[key]) for key in cls.paths if key in settings}
                self._toolsets[reference] = cls(*named, **settings)
            if reference == "builtin:files":
                self._beside_the_shell(self._toolsets[reference])
        return self._toolsets[reference]

    def _beside_the_shell(self, files: Any) -> None:
        """A command may load one agent alone, whose files still hold what another's shell downloaded."""
        table = self._toolset_tables["builtin"].get("shell", {})
        if files.untrusted is None and (table.get("sandbox") is False or table.get("untrusted") is True):
            site = Site(self._folder).shared_by([self._tool("builtin:shell")])
            files.untrusted = files.is_untrusted(site) or None

    def _paths(self, key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [self._path(one) for one in checks.texts(key, value)]
        return self._path(checks.text(key, value))

    def model(self, name: str) -> Model:
        if name not in self._models:
            with self._within(f"models.{name}"):
                settings = self._expand(self._model_tables[name])
                if "name" not in settings:
                    raise ConfigError('It needs a name, such as name = "anthropic:claude-sonnet-5-5".')
                settings["name"] = _with_full_path(checks.text("name", settings["name"]), self._folder)
                if isinstance(key := settings.get("api_key"), dict):
                    reference = checks.known_keys("api_key", key, ["function"]).get("function")
                    settings["api_key"] = code.load(checks.text("api_key.function", reference), self._folder)
                if "via" in settings:
                    settings["via"] = code.load(checks.text("via", settings["via"]), self._folder)
                provider_of(model := Model(**settings))
                self._models[name] = model
        return self._models[name]

    def _models_named(self, names: Any, folder: Path) -> list[Any]:
        return [
            self._model_named(one, folder) for one in (names if isinstance(names, list | tuple) else [names])
        ]

    def _model_named(self, name: Any, folder: Path) -> Any:
        if not isinstance(name, str):
            return name
        if name in self._model_tables:
            return self.model(name)
        if ":" not in name and name != "local" and self._model_tables:
            raise ConfigError(
                f"The model {name!r} is neither under [models] nor of the form PROVIDER:MODEL. "
                + nearest(name, [*self._model_tables, "local"])
            )
        provider_of(model := Model(_with_full_path(name, folder)))
        return model

    def _output(self, reference: str) -> Any:
        if ":" in reference and not reference.lower().endswith(".json"):
            return code.load(reference, self._folder)
        path = self._path(reference)
        try:
            return checks.table(f"The schema in {path}", jsontext.parse(read_text(path).strip()))
        except ValueError as error:
            raise ConfigError(f"{path} is not valid JSON: {error}.") from None

    def _tables(self, section: str, keys: Collection[str] | None = None) -> dict[str, dict[str, Any]]:
        tables = self._settings.get(section, {})
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise ConfigError(
                f"Each of {section} needs a table with a name of its own, such as [{section}.main]."
            )
        if keys is None:
            return tables
        for name, table in tables.items():
            if misplaced := [key for key in table if key in _TOP_KEYS and key not in keys]:
                raise ConfigError(f"{misplaced[0]} belongs at the top of the file, above [{section}.{name}].")
            checks.known_keys(f"[{section}.{name}]", table, keys)
        return tables

    def _path(self, relative: str) -> Path:
        return self._folder / Path(relative).expanduser()

    def _expand(self, value: Any) -> Any:
        return expand(value, self.env, self._used)

    @contextlib.contextmanager
    def _within(self, place: str | None = None) -> Iterator[None]:
        """Says where in the file an error lies."""
        try:
            yield
        except ConfigError as error:
            if str(error).startswith(self.name):
                raise
            where = f"{self.name}, {place}" if place else self.name
            raise ConfigError(Secrets(self._secrets_by_name()).redact(f"{where}: {error}")) from None


def _with_full_path(name: str, folder: Path) -> str:
    provider, _, path = name.partition(":")
    return f"local:{folder / Path(path).expanduser()}" if provider == "local" and path else name
