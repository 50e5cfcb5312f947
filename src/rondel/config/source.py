"""A settings file as it is written: its tables, its variables, and the paths and code that it names."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rondel.agent import Agent
from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.common.secrets import Secrets, named_as_secret
from rondel.config import code
from rondel.config.environment import expand, read_dotenv
from rondel.config.layout import TopLevel, WorkflowTable, keys_of
from rondel.deployment.setup import OwnEnvironment
from rondel.settings.channel import Channel
from rondel.settings.knowledge import Knowledge
from rondel.settings.model import Model
from rondel.settings.tenant import Region, Tenant
from rondel.tools.results import describe_error
from rondel.triggers.settings import Trigger

_TOP_KEYS = keys_of(TopLevel)
# The class that each table of a section is made into. A toolset's is imported only when it is used.
_SECTIONS: dict[str, Any] = {
    "models": Model,
    "mcp": None,
    "builtin": None,
    "knowledge": Knowledge,
    "triggers": Trigger,
    "channels": Channel,
    "regions": Region,
    "tenants": Tenant,
    "agents": Agent,
    "workflows": WorkflowTable,
}


class Source:
    """Checks the file's keys at once. Values are checked when they are read."""

    def __init__(self, settings: Mapping[str, Any], folder: Path, name: str) -> None:
        self.name, self.folder = name, folder
        self.dotenv = read_dotenv(folder)
        self.env: dict[str, str] = OwnEnvironment(self.dotenv)
        self.env |= {name: value for name, value in os.environ.items() if value or name not in self.dotenv}
        self._used_variables: dict[str, str] = {}
        with self.within():
            self.top = checks.known_keys("The top level", settings, _TOP_KEYS)
            self.tables = {section: self._checked(section, cls) for section, cls in _SECTIONS.items()}
            if both := self.tables["agents"].keys() & self.tables["workflows"].keys():
                raise ConfigError(f"{min(both)} names both an agent and a workflow. Rename one.")

    def _checked(self, section: str, cls: Any) -> dict[str, dict[str, Any]]:
        tables = self.top.get(section, {})
        if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
            raise ConfigError(
                f"Each of {section} needs a table with a name of its own, such as [{section}.main]."
            )
        if cls is None:
            return tables
        keys = keys_of(cls)
        for name, table in tables.items():
            if misplaced := [key for key in table if key in _TOP_KEYS and key not in keys]:
                raise ConfigError(f"{misplaced[0]} belongs at the top of the file, above [{section}.{name}].")
            checks.known_keys(f"[{section}.{name}]", table, keys)
        return tables

    @contextlib.contextmanager
    def within(self, place: str | None = None) -> Iterator[None]:
        """Adds the file's name and `place` to any ConfigError that is raised meanwhile."""
        try:
            yield
        except ConfigError as error:
            if str(error).startswith(self.name):
                raise
            where = f"{self.name}, {place}" if place else self.name
            raise ConfigError(Secrets(self.secret_variables()).redact(f"{where}: {error}")) from None

    @contextlib.contextmanager
    def table(self, section: str, name: str) -> Iterator[dict[str, Any]]:
        """A copy of `[section.name]` with its variables filled in. An error meanwhile names that table."""
        with self.within(f"{section}.{name}"):
            yield self.expand(self.tables[section][name])

    def expand(self, value: Any) -> Any:
        return expand(value, self.env, self._used_variables)

    def secret_variables(self) -> list[str]:
        """The values of those in .env, or used by the file so far, whose names say that they are secret."""
        in_force = {name: self.env.get(name, "") for name in self.dotenv} | self._used_variables
        return named_as_secret(self.dotenv) + named_as_secret(in_force)

    def path(self, relative: str) -> Path:
        return self.folder / Path(relative).expanduser()

    def paths(self, key: str, value: Any) -> Any:
        """For a setting that holds a path, or a list of paths."""
        if isinstance(value, list):
            return [self.path(one) for one in checks.texts(key, value)]
        return self.path(checks.text(key, value))

    def code(self, reference: str) -> Any:
        return code.load(reference, self.folder)

    def function(self, key: str, table: dict[str, Any]) -> Any:
        """For a setting that is written as `{ function = "file.py:name" }`."""
        reference = checks.known_keys(key, table, ["function"]).get("function")
        return self.code(checks.text(f"{key}.function", reference))

    def instance(self, reference: str) -> Any:
        """The object that `reference` names. TOML cannot call a class, so one is made with no arguments."""
        if not isinstance(found := self.code(reference), type):
            return found
        try:
            return found()
        except Exception as error:
            raise ConfigError(f"{reference} cannot be made: {describe_error(error)}") from None
