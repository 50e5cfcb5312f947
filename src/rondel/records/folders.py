"""A person's own workspaces. A shared one is nobody's, and loses only the files that they attached."""

import asyncio
import base64
import contextlib
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rondel.builtin import attached
from rondel.builtin.files.tool import Files
from rondel.builtin.shell.tool import Shell
from rondel.builtin.walk import walk
from rondel.builtin.workspace import Workspaces, locked, opened
from rondel.common.errors import ConfigError, StoreError, ToolError
from rondel.core import attachments
from rondel.records.erasure import Person
from rondel.settings.agent import AgentSettings
from rondel.store.journals import runs
from rondel.store.journals.runs import Where
from rondel.store.transaction import Transaction
from rondel.tools.site import site_of

EXPORTED_BYTES = 100_000_000
_COMMAND_SECONDS = 30
_RUNS_AT_ONCE = 50


def _folders(db: str, agents: Sequence[AgentSettings], who: Person) -> dict[Path, Workspaces]:
    toolsets = [one for agent in agents for one in agent.toolsets if isinstance(one, Files | Shell)]
    # The default one too, since an agent may have had the tools once.
    roots = dict.fromkeys([None, *(one.workspace for one in toolsets if not one.shared)])
    with site_of(db) as site:
        every = [Workspaces(site, root, False) for root in roots]
    folders = {one.folder(*who): one for one in every}
    return {folder: one for folder, one in folders.items() if folder.is_dir() and not folder.is_symlink()}


async def remove(db: str, agents: Sequence[AgentSettings], who: Person) -> int:
    """Says how many there were."""
    await remove_attached(db, agents, *who, (attachments.owner_prefix(*who),), only_shared=True)
    folders = await asyncio.to_thread(_folders, db, agents, who)
    for folder in folders:
        try:
            await asyncio.to_thread(folder.chmod, 0o700)
            async with locked(folder, _COMMAND_SECONDS):  # A command may still be writing there.
                await asyncio.to_thread(_remove, folder)
        except (OSError, ToolError, RecursionError) as error:
            if await asyncio.to_thread(folder.exists):
                # Its path holds the person's name, and the message may be logged.
                why = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
                raise StoreError(f"Their folder under {folder.parent} cannot be removed: {why}.") from None
    return len(folders)


def _every_workspace(db: str, agents: Sequence[AgentSettings]) -> list[Workspaces]:
    toolsets = (one for agent in agents for one in agent.toolsets if isinstance(one, Files | Shell))
    found = []
    with site_of(db) as site:
        for root, shared in {(None, False), (None, True), *((one.workspace, one.shared) for one in toolsets)}:
            with contextlib.suppress(ConfigError):  # It has gone.
                found.append(Workspaces(site, root, shared))
    return found


def attached_to(tx: Transaction, tenant: str, user: str | None, agent: str | None, thread: str) -> set[str]:
    """The folders that a thread's attached files have in a workspace."""
    where, found, before = Where(None, tenant, user)._replace(agent=agent, thread=thread), set[str](), None
    while page := runs.search(tx, where, _RUNS_AT_ONCE, before):
        files = (file for run in page if run.identity.user == user for file in run.files)
        found |= {attachments.folder_for(tenant, user, file) for file in files}
        before = page[-1].identity.id
    return found


async def remove_attached(
    db: str,
    agents: Sequence[AgentSettings],
    tenant: str,
    user: str | None,
    prefixes: tuple[str, ...],
    *,
    only_shared: bool = False,
) -> None:
    try:
        for workspaces in await asyncio.to_thread(_every_workspace, db, agents):
            if workspaces.shared or not only_shared:
                await asyncio.to_thread(attached.remove, workspaces.folder(tenant, user), prefixes)
    except OSError as error:
        raise StoreError(f"The copies of attached files cannot be removed: {error.strerror}.") from None


def remove_unused_attachments(db: str, agents: Sequence[AgentSettings], tenant: str) -> None:
    """Blocks. A thread that retention has spared gets its copies again with its next turn."""
    for workspaces in _every_workspace(db, agents):
        own = workspaces.folder(tenant, None)
        for folder in [own] if workspaces.shared else own.parent.glob("*"):
            with contextlib.suppress(OSError):  # The next sweep tries again.
                attached.remove_unused(folder)


def _remove(folder: Path) -> None:
    # A command may have locked its own folders.
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(folder)


def read(db: str, agents: Sequence[AgentSettings], who: Person) -> Iterator[dict[str, Any]]:
    """Blocks. A file that the file tools hide, or that is past the limit, is listed without its data."""
    bytes_left = EXPORTED_BYTES
    for folder, workspaces in _folders(db, agents, who).items():
        private = workspaces.private(folder)
        with opened(folder) as top:
            for path, entry, parent, _ in walk(top, lambda _: True):
                if not entry.is_file(follow_symlinks=False):
                    continue
                size, data = None, None
                with contextlib.suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if (size := status.st_size) <= bytes_left and (
                        status.st_dev,
                        status.st_ino,
                    ) not in private:
                        data = _content(entry.name, parent, size)
                        bytes_left -= size
                yield {"path": path, "size": size, "data": data}


def _content(name: str, parent: int, size: int) -> str | None:
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as file:
        regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        return base64.b64encode(file.read(size)).decode() if regular else None
