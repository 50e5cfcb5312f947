"""What passes between a run and its agent's workspace: attached files and AGENTS.md in, and results out."""

import asyncio
import contextlib
import mimetypes
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rondel.builtin import attached, marked_files
from rondel.builtin.files import confined
from rondel.builtin.files.text import TextFile
from rondel.builtin.files.tool import Files
from rondel.builtin.shell.tool import Shell
from rondel.builtin.workspace import Workspaces, locked, refusing, root_of
from rondel.common import limits
from rondel.common.errors import ConfigError, ToolError
from rondel.core.entries import Json
from rondel.core.files import File, Output
from rondel.core.outputs import ATTACH_TOOL, UNKNOWN_TYPE
from rondel.settings.tools.tool import Tool, ToolContext
from rondel.settings.tools.toolset import Catalog, Notes, Site, Toolset, Workspace, fixed

_NOTES = "AGENTS.md"
_WAIT_SECONDS = 90


class Handover(Toolset):
    """Added to an agent that has `Files` or `Shell`. `taken` are the names of the agent's own functions."""

    def __init__(self, owners: Sequence[Files | Shell], taken: Sequence[str]) -> None:
        self._owners = owners
        self._offers_tool = ATTACH_TOOL not in taken and all(one.attach for one in owners)
        self.attachment_readers = [_reader_of(one) for one in owners if _takes_attachments(one)]

    def __repr__(self) -> str:
        return "the workspace"

    def workspace_at(self, site: Site) -> Workspace:
        return _AgentsWorkspace(site, self._owners)

    @contextlib.asynccontextmanager
    async def open(self, site: Site) -> AsyncIterator[Catalog]:
        workspace = await asyncio.to_thread(_AgentsWorkspace, site, self._owners)
        yield fixed([workspace.tool()] if self._offers_tool else [])


def _reader_of(owner: Files | Shell) -> str:
    return "shell" if isinstance(owner, Shell) else "read_file"


def _takes_attachments(owner: Files | Shell) -> bool:
    """Nothing is ever written to a folder that was given to be read only."""
    return not (owner.read_only and owner.shared and owner.workspace)


class _Folders(NamedTuple):
    workspaces: Workspaces
    owners: list[Files | Shell]


class _AgentsWorkspace:
    """The shell and the file tools usually share one folder, but each may have its own."""

    def __init__(self, site: Site, owners: Sequence[Files | Shell]) -> None:
        self._site = site
        by_place: dict[tuple[Path, bool], _Folders] = {}
        for one in owners:
            new = _Folders(Workspaces(site, one.workspace, one.shared), [])
            by_place.setdefault((new.workspaces.root, one.shared), new).owners.append(one)
        self._all = list(by_place.values())

    def tool(self) -> Tool[..., Any]:
        # Where each command needs approval and nothing else reads the folder, this must not be a way round.
        only_shells = [one.owners for one in self._all if all(isinstance(own, Shell) for own in one.owners)]
        guarded = next((shell for shells in only_shells for shell in shells if shell.approval), None)
        return Tool(
            self.attach_file,
            effect="read",
            approval=guarded is not None,
            approver=guarded.approver if guarded else "staff",
            timeout=2 * _WAIT_SECONDS,
        )

    async def attach_file(self, ctx: ToolContext, path: str) -> Output:
        """Give the person a file from the workspace, to download. They cannot reach it otherwise."""
        refusals = []
        for workspaces, _ in self._all:
            folder = await asyncio.to_thread(workspaces.make, ctx.tenant, ctx.user)
            try:
                async with locked(folder, _WAIT_SECONDS, reading=True):  # A command may be writing it.
                    return await asyncio.to_thread(_as_output, workspaces, folder, path, ctx)
            except ToolError as error:
                refusals.append(error)
        raise refusals[0]

    async def notes(self, tenant: str, user: str | None, allows: Callable[[str], bool]) -> Notes | None:
        return await asyncio.to_thread(self._notes, tenant, user, allows)

    def _notes(self, tenant: str, user: str | None, allows: Callable[[str], bool]) -> Notes | None:
        for workspaces, owners in self._all:
            if not any(allows(_reader_of(one)) for one in owners):
                continue
            folder = workspaces.folder(tenant, user)
            # Most workspaces have none, and looking for what is private in one takes a walk through it.
            if not os.path.lexists(folder / _NOTES):
                continue
            try:
                with confined.locate(workspaces, folder, _NOTES) as place:
                    text = TextFile(confined.read(place), _NOTES).text.removesuffix("\x1a").strip()
                is_marked = bool(marked_files.sources(folder, [place.path]))
            except ToolError as error:
                text, is_marked = f"[It cannot be read. {error}]", False
            if text:
                is_marked &= any(one.untrusted is not False for one in owners)
                return Notes(text, is_marked or any(map(self._may_be_a_strangers, owners)))
        return None

    def _may_be_a_strangers(self, owner: Files | Shell) -> bool:
        """Whether AGENTS.md may hold untrusted text, which a marked run could have written unasked."""
        if owner.untrusted is not None or owner.is_untrusted(self._site):
            return owner.is_untrusted(self._site)
        root = root_of(self._site, owner.workspace)
        writers = (one for one in self._site.toolsets if isinstance(one, Files | Shell) and not one.read_only)
        return any(
            one.unattended and one.approval is not True and root_of(self._site, one.workspace) == root
            for one in writers
        )

    async def place(
        self,
        tenant: str,
        user: str | None,
        attachments: Sequence[Json],
        read: Callable[[str], Awaitable[File | None]],
    ) -> None:
        try:
            with refusing("The disk refused"):
                for workspaces, owners in self._all:
                    if any(map(_takes_attachments, owners)):
                        await _place(
                            await asyncio.to_thread(workspaces.make, tenant, user), attachments, read
                        )
        except ToolError as error:
            raise ConfigError(f"An attached file could not be put in the workspace. {error}") from None


async def _place(
    folder: Path, attachments: Sequence[Json], read: Callable[[str], Awaitable[File | None]]
) -> None:
    if not await asyncio.to_thread(attached.has_folder, folder):
        async with locked(folder, _WAIT_SECONDS):
            await asyncio.to_thread(attached.make_folder, folder)
    missing = await asyncio.to_thread(
        lambda: [one for one in attachments if not attached.is_there(folder, one["folder"])]
    )
    for one in missing:
        if file := await read(one["id"]):  # Retention may have removed an earlier turn's.
            await asyncio.to_thread(attached.put, folder, one["folder"], file)


def _as_output(workspaces: Workspaces, folder: Path, path: str, ctx: ToolContext) -> Output:
    with confined.locate(workspaces, folder, path, attachments=ctx._attachments) as place:
        if place.status is None:
            raise ToolError(f"{path} is a folder. Attach its files, or make an archive of it.")
        data = confined.read(place, limits.OUTPUT_BYTES)
    media_type, compression = mimetypes.guess_type(place.rest[0])
    media_type = UNKNOWN_TYPE if compression else media_type or UNKNOWN_TYPE
    return Output({"path": place.path}, files=[File(data, media_type, name=place.rest[0])])
