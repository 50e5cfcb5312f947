"""Tools that share something which must be opened: a server, a sandbox or a browser."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, runtime_checkable

from rondel.core.files import File
from rondel.settings.tools.tool import Tool, ToolContext

# Asked whenever a run is claimed, so it answers from memory where it can. It never raises, and gives the
# very same list for as long as nothing has changed.
Catalog = Callable[[], Awaitable[Sequence[Tool[..., Any]]]]


@runtime_checkable
class PersonalCatalog(Protocol):
    """A `Catalog` whose tools may differ from one person to the next."""

    needs_credentials: bool  # Whether it takes a person's own to list them.

    async def __call__(self) -> Sequence[Tool[..., Any]]: ...

    async def listed_for(self, ctx: ToolContext) -> Sequence[Tool[..., Any]]:
        """Raises Pause if the person has to sign in first."""

    def as_recorded(self, definitions: Sequence[dict[str, Any]]) -> Sequence[Tool[..., Any]]:
        """For a replay: this catalog's tools among `definitions`, with today's settings.

        They cannot be called.
        """


class Notes(NamedTuple):
    """A workspace's AGENTS.md."""

    text: str
    untrusted: bool


class Workspace(Protocol):
    """What a run needs of its agent's workspace, apart from the tools."""

    async def notes(self, tenant: str, user: str | None, allows: Callable[[str], bool]) -> Notes | None:
        """The workspace's AGENTS.md, if the tenant `allows` a tool that could read that file."""

    async def place(
        self,
        tenant: str,
        user: str | None,
        attachments: Sequence[dict[str, Any]],
        read: Callable[[str], Awaitable[File | None]],
    ) -> None:
        """Copies the attachments that this worker's disk lacks into the workspace.

        Raises ConfigError if it cannot.
        """


class Site(NamedTuple):
    """What a runtime tells a toolset when it opens it: where its files are, and what else it has open."""

    folder: Path  # The SQLite file's; a temporary one for :memory:, and the working one for PostgreSQL.
    private: Sequence[Path] = ()  # The database and its companions, which no tool may read.
    downloads: Sequence[Path] = ()  # The folders in which a toolset may leave a stranger's text.
    vault: Any = None  # The store's `Vault`, where the runtime is open.
    calendar: Any = None  # Its `Calendar` of reminders, likewise.
    toolsets: Sequence["Toolset"] = ()  # Those of all its agents.

    def shared_by(self, toolsets: Iterable["Toolset"]) -> "Site":
        every = [one.declared for one in toolsets]
        downloads = [folder for one in every for folder in one.downloads_to(self)]
        return self._replace(downloads=downloads, toolsets=every)


class Toolset(ABC):
    """Holds settings only, so that one can serve several runtimes. Each of them opens it once."""

    # The settings that are paths, or lists of paths. In rondel.toml they are relative to the file.
    paths: ClassVar[tuple[str, ...]] = ()
    # Whether its agent is told the person's date and time, which otherwise takes memory.
    needs_the_time: ClassVar[bool] = False
    has_workspace: ClassVar[bool] = False

    def __repr__(self) -> str:
        return type(self).__name__

    @property
    def declared(self) -> "Toolset":
        """The toolset that the user declared. That is this one, unless an eval has wrapped it."""
        return self

    def workspace_at(self, site: Site) -> Workspace | None:
        """Its workspace, if it has one. This may block on the disk."""
        return None

    @property
    def secrets(self) -> list[str]:
        """Values to keep out of journals, logs and answers."""
        return []

    def downloads_to(self, site: Site) -> list[Path]:
        """The folders in which it may leave a stranger's text for another toolset to read."""
        return []

    def may_offer(self, tool: str) -> bool:
        """Whether some person may be offered this tool, though the catalog for everyone lacks it."""
        return False

    @abstractmethod
    def open(self, site: Site) -> AbstractAsyncContextManager[Catalog]: ...

    async def check(self, site: Site) -> str:
        """For `rondel check`: a few words on what it offers. Raises ConfigError if it cannot work."""
        async with self.open(site) as catalog:
            return ", ".join(f"{tool.name} ({tool.effect})" for tool in await catalog())


def fixed(tools: Sequence[Tool[..., Any]]) -> Catalog:
    """The catalog of a toolset whose tools never change."""

    async def catalog() -> Sequence[Tool[..., Any]]:
        return tools

    return catalog
