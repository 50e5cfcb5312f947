"""A person's own workspaces. A shared one is nobody's, and is left alone."""

import asyncio
import base64
import contextlib
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from rondel.builtin.files.tool import Files
from rondel.builtin.shell.tool import Shell
from rondel.builtin.walk import walk
from rondel.builtin.workspace import Workspaces, locked, opened
from rondel.common.errors import StoreError, ToolError
from rondel.records.erasure import Person
from rondel.settings.agent import AgentSettings
from rondel.tools.toolbox import site_of

EXPORTED_BYTES = 100_000_000
_COMMAND_SECONDS = 30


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


def _remove(folder: Path) -> None:
    # A command may have locked its own folders.
    for parent, names, _ in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(folder)


def read(db: str, agents: Sequence[AgentSettings], who: Person) -> Iterator[dict[str, Any]]:
    """Blocks. A file that the file tools hide, or that is past the limit, is listed without its data."""
    room = EXPORTED_BYTES
    for folder, workspaces in _folders(db, agents, who).items():
        private = workspaces.private(folder)
        with opened(folder) as top:
            for path, entry, parent, _ in walk(top, lambda _: True):
                if not entry.is_file(follow_symlinks=False):
                    continue
                size, data = None, None
                with contextlib.suppress(OSError):
                    status = entry.stat(follow_symlinks=False)
                    if (size := status.st_size) <= room and (status.st_dev, status.st_ino) not in private:
                        data = _content(entry.name, parent, size)
                        room -= size
                yield {"path": path, "size": size, "data": data}


def _content(name: str, parent: int, size: int) -> str | None:
    with os.fdopen(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as file:
        regular = stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        return base64.b64encode(file.read(size)).decode() if regular else None
