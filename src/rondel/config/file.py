"""The settings file, read into the arguments of `Runtime`."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

from rondel.agent import Agent
from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.common.secrets import declared, without_placeholders
from rondel.common.times import zones
from rondel.config.agents import Agents, knowledge_in, knowledge_named
from rondel.config.layout import TopLevel, keys_of
from rondel.config.models import Models, with_full_path
from rondel.config.source import Source
from rondel.deployment.setup import ByName
from rondel.reading.toml import read_toml
from rondel.settings.channel import Channel
from rondel.settings.embedder import Embedder
from rondel.settings.fleet import Fleet
from rondel.settings.knowledge import Knowledge
from rondel.settings.model import Model
from rondel.settings.otel import Otel
from rondel.settings.server import Server
from rondel.settings.tenant import DEFAULT_TENANT, Region, Tenant
from rondel.tools.deps import Opener
from rondel.triggers.settings import Trigger

T = TypeVar("T")

_WORKER_KEYS = ("lease_seconds", "drain_seconds", "concurrency")
_NO_ARGUMENTS = {"mcp", "builtin", "knowledge", "find_tenant", "workflows"}  # `Runtime` takes none of these.
_OVERRIDES = {*keys_of(TopLevel), "worker", "model", "env", "region"} - _NO_ARGUMENTS
_BUILT_IN = {"agents": {"assistant": {"instructions": "You are a helpful assistant. Answer briefly."}}}


class Config:
    """Reads each part when it is asked for, so that listing runs needs no API key and imports no tool."""

    def __init__(self, settings: Mapping[str, Any], folder: Path, name: str) -> None:
        self._source = source = Source(settings, folder, name)
        self._top, self._tables = source.top, source.tables
        self._models = Models(source)
        self._agents = Agents(source, self._models)
        self.name, self.dotenv = name, source.dotenv
        self.region: str | None = None
        self.agent_names = self._agents.names
        self.model_names = list(self._tables["models"])
        self.region_names = list(self._tables["regions"])
        self.knowledge_names = list(self._tables["knowledge"])
        self.channel_names = list(self._tables["channels"])

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        file = Path(path).expanduser()
        return cls(read_toml(file), file.absolute().parent.resolve(), str(file))

    @classmethod
    def built_in(cls) -> Self:
        return cls(_BUILT_IN, Path.cwd(), "The built-in settings")

    @property
    def env(self) -> dict[str, str]:
        return self._source.env

    def choose_region(self, region: str | None, tenant: str | None = None) -> None:
        """From now on `db`, the embedder and the models are those of the region, or of the tenant's."""
        tenants = self._tables["tenants"]
        # Only `find_tenant` knows the region of a tenant that is not listed, so `region` must name it.
        if tenant is not None and (tenant in tenants or "find_tenant" not in self._top):
            if tenants and tenant != DEFAULT_TENANT:
                checks.choice("The tenant", tenant, tenants)
            own = self._source.expand(tenants.get(tenant, {}).get("region"))
            if region not in (None, own):
                raise ConfigError(f"The tenant {tenant} is not in the region {region}.")
            region = own
        if region is not None:
            checks.choice("The region", region, self.region_names)
        self.region = region

    def runtime_arguments(self, overrides: Mapping[str, Any], only: str | None = None) -> dict[str, Any]:
        """`only` names the one agent to load."""
        given = checks.known_keys("from_config", overrides, _OVERRIDES)
        if given.get("env"):
            self._source.env = dict(given["env"])
        if given.get("region") is not None and "regions" not in given:
            self.choose_region(given["region"])
        if given.get("model") is not None:
            given["model"] = self._in_place_of_agents_models(given["model"], has_own_env="env" in given)
        works = given.get("worker", True)
        with_models = bool(works) and given.get("model") is None
        readers: dict[str, Callable[[], Any]] = {
            "region": lambda: self.region,
            "models": lambda: self._models,
            "db": lambda: self.db,
            "agents": lambda: [
                self.agent(name, with_models=with_models)
                for name in (self.with_sub_agents(only) if only else self.require_agents())
            ],
            "embedder": self.embedder,
            "tones": lambda: self._top_value("tones", lambda tones: tones),
            "timezone": lambda: self._top_value("timezone", lambda name: zones.checked("It", name).key),
            "otel": lambda: self._made(Otel, "otel", self._top) if "otel" in self._top else None,
            "fleet": self.fleet,
            "tenants": lambda: [*self.tenants(with_models=with_models), *self.tenant_finders()],
            "regions": lambda: self.regions(with_models=bool(works)),
        }
        if works:
            readers["deps"] = self.deps
            readers["deps_per_call"] = lambda: self._top_value("deps_per_call", self._code)
        # A command that works on one thread needs no webhook's secret.
        if works != "own" and not only:
            readers |= {"triggers": self.triggers, "channels": self.channels, "server": self.server}
        given |= {key: read() for key, read in readers.items() if key not in given}
        # Last, because reading the rest has shown which variables the file uses.
        secrets = [*self.secrets(), *checks.listed("secrets", given.get("secrets", []))]
        return {**self.worker_settings(), **given, "env": self.env, "secrets": secrets}

    def _in_place_of_agents_models(self, model: Any, *, has_own_env: bool) -> list[Model]:
        chain = self._models.chain(model, Path.cwd())
        listed = model if isinstance(model, list | tuple) else [model]
        only_names = all(isinstance(one, str) for one in listed)
        return ByName(chain) if only_names and not has_own_env else chain

    @property
    def db(self) -> str:
        source = self._source
        # RONDEL_DB names the main database, where the data of a region's tenants must never go.
        if self.region:
            with source.within(f"regions.{self.region}"):
                db = source.expand(self._tables["regions"][self.region].get("db"))
                return self._database(checks.text("db", db))
        if override := os.environ.get("RONDEL_DB"):
            return override
        with source.within("db"):
            db = self.dotenv.get("RONDEL_DB") or source.expand(self._top.get("db", "rondel.db"))
            return self._database(checks.text("It", db))

    def _database(self, db: str) -> str:
        return db if db in (":memory:", "") or "://" in db else str(self._source.path(db))

    def agent(self, name: str, *, with_models: bool = True) -> Agent:
        return self._agents.get(name, with_models=with_models)

    def with_sub_agents(self, name: str) -> list[str]:
        return self._agents.with_sub_agents(name)

    def require_agents(self) -> list[str]:
        if not self.agent_names:
            raise ConfigError(f"{self.name} has no agents. Add a table such as [agents.assistant].")
        return self.agent_names

    def model(self, name: str) -> Model:
        return self._models[name]

    def knowledge(self, name: str) -> Knowledge:
        return knowledge_named(self._source, name)

    def worker_settings(self) -> dict[str, Any]:
        return {key: self._top[key] for key in _WORKER_KEYS if key in self._top}

    def deps(self) -> Opener | None:
        return self._top_value("deps", lambda reference: Opener(self._code(reference)))

    def embedder(self) -> Embedder | None:
        parent = self._tables["regions"][self.region] if self.region else self._top
        if "embedder" not in parent:
            return None
        made, folder = self._made(Embedder, "embedder", parent), self._source.folder
        if made.provider == "local" and made.id and (made.id[0] == "." or (folder / made.id).is_dir()):
            return Embedder(with_full_path(made.name, folder), rerank=made.rerank)
        return made

    def tenants(self, *, with_models: bool = True) -> list[Tenant]:
        made = []
        for name, table in self._tables["tenants"].items():
            with self._source.within(f"tenants.{name}"):
                settings = self._source.expand({key: value for key, value in table.items() if key != "model"})
                if "model" in table and with_models and settings.get("region") == self.region:
                    settings |= self._models.chains({"model": table["model"]})
                made.append(Tenant(name, **settings | {"knowledge": knowledge_in(self._source, settings)}))
        return made

    def tenant_finders(self) -> list[Any]:
        """The function that `find_tenant` names, if there is one."""

        def read(reference: Any) -> list[Any]:
            if not callable(function := self._code(reference)):
                raise ConfigError("It must name a function from a tenant's name to a Tenant, or None.")
            return [function]

        return self._top_value("find_tenant", read) or []

    def regions(self, *, with_models: bool = True) -> list[Region]:
        """Of any region but the chosen one only the name is read, so its keys need not be set here."""
        made = [Region(name, db="", models="local") for name in self.region_names if name != self.region]
        if self.region:
            with self._source.within(f"regions.{self.region}"):
                table = self._tables["regions"][self.region]
                names = self._source.expand(checks.listed("models", table.get("models")))
                models = self._models.chain(names) if with_models else names
                made.append(Region(self.region, db=self.db, models=models, embedder=self.embedder()))
        return made

    def fleet(self) -> Fleet | None:
        def read(table: Any) -> Fleet:
            settings = checks.known_keys("It", table, keys_of(Fleet))
            for key in settings.keys() & set(Fleet.paths):
                settings[key] = str(self._source.paths(key, settings[key]))
            return Fleet(**settings)

        return self._top_value("fleet", read)

    def server(self) -> Server:
        return self._made(Server, "server", self._top)

    def triggers(self) -> list[Trigger]:
        return [*map(self._trigger, self._tables["triggers"])]

    def _trigger(self, name: str) -> Trigger:
        with self._source.table("triggers", name) as settings:
            return Trigger(name, **settings)

    def channels(self) -> list[Channel]:
        return [*map(self.channel, self.channel_names)]

    def channel(self, name: str) -> Channel:
        with self._source.table("channels", name) as settings:
            if isinstance(kind := settings.get("kind"), str) and ":" in kind:
                settings["kind"] = self._source.instance(kind)
            return Channel(name, **settings)

    def secrets(self) -> list[str]:
        listed = self._top_value("secrets", lambda value: declared(checks.texts("secrets", value))) or []
        return listed + without_placeholders(self._source.secret_variables())

    def _top_value(self, key: str, read: Callable[[Any], T]) -> T | None:
        """What `read` makes of a setting at the top of the file. None if it is not set."""
        if key not in self._top:
            return None
        with self._source.within(key):
            return read(self._source.expand(self._top[key]))

    def _made(self, cls: Callable[..., T], key: str, parent: Mapping[str, Any]) -> T:
        with self._source.within(key):
            return cls(**self._source.expand(checks.known_keys("It", parent.get(key, {}), keys_of(cls))))

    def _code(self, reference: Any) -> Any:
        return self._source.code(checks.text("It", reference))
