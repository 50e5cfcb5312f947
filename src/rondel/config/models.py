"""The models that a settings file names, under [models] or spelt out as PROVIDER:MODEL."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from rondel.common import checks
from rondel.common.errors import ConfigError, nearest
from rondel.config.source import Source
from rondel.models.providers import provider_of
from rondel.settings.model import Model


class Models(Mapping[str, Model]):
    """As a mapping, it holds those under [models]. Called, it also gives one that is spelt out.

    Each is read at its first use, so a model that is not used needs no key.
    """

    def __init__(self, source: Source) -> None:
        self._source, self._tables = source, source.tables["models"]
        self._read: dict[str, Model] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._tables)

    def __len__(self) -> int:
        return len(self._tables)

    def __getitem__(self, name: str) -> Model:
        if name not in self._read:
            with self._source.table("models", name) as settings:
                self._read[name] = self._from_table(settings)
        return self._read[name]

    def __call__(self, name: str, folder: Path | None = None) -> Model:
        """A local model's path is relative to `folder`, which is by default the file's."""
        if name in self._tables:
            return self[name]
        if ":" not in name and name != "local" and self._tables:
            raise ConfigError(
                f"The model {name!r} is neither under [models] nor of the form PROVIDER:MODEL. "
                + nearest(name, [*self._tables, "local"])
            )
        return _with_known_provider(Model(with_full_path(name, folder or self._source.folder)))

    def chain(self, names: Any, folder: Path | None = None) -> list[Any]:
        """For one name, or a list in fallback order. What is not text is left for its setting to check."""
        listed = names if isinstance(names, list | tuple) else [names]
        return [self(one, folder) if isinstance(one, str) else one for one in listed]

    def chains(self, table: Mapping[str, Any]) -> dict[str, list[Any]]:
        return {key: self.chain(self._source.expand(names)) for key, names in table.items()}

    def _from_table(self, settings: dict[str, Any]) -> Model:
        if "name" not in settings:
            raise ConfigError('It needs a name, such as name = "anthropic:claude-sonnet-5-5".')
        settings["name"] = with_full_path(checks.text("name", settings["name"]), self._source.folder)
        if isinstance(settings.get("api_key"), dict):
            settings["api_key"] = self._source.function("api_key", settings["api_key"])
        if "via" in settings:
            settings["via"] = self._source.code(checks.text("via", settings["via"]))
        return _with_known_provider(Model(**settings))


def _with_known_provider(model: Model) -> Model:
    provider_of(model)  # Raises ConfigError for one that is unknown.
    return model


def with_full_path(name: str, folder: Path) -> str:
    provider, _, path = name.partition(":")
    return f"local:{folder / Path(path).expanduser()}" if provider == "local" and path else name
