"""Looks through a folder before and after a command: what to hide from it, and what it changed."""

import os
import stat
from pathlib import Path
from typing import NamedTuple

from rondel.builtin.files.confined import is_private
from rondel.builtin.walk import walk
from rondel.builtin.workspace import Inode, inode, is_dotenv, opened
from rondel.common.errors import ToolError
from rondel.core.files import Change

ENTRIES = 500_000


class FolderScan(NamedTuple):
    versions: dict[str, int]  # Of each file and link that is not git's.
    hidden: dict[str, bool]  # By path: whether it is a folder.
    git: list[str]
    dotenv_links: list[str]


def scan(folder: Path, private: set[Inode]) -> FolderScan:
    def enter(entry: os.DirEntry[str]) -> bool:
        return inode(entry.stat(follow_symlinks=False)) not in private

    found = FolderScan({}, {}, [], [])
    with opened(folder) as top:
        for count, (path, entry, _, closed) in enumerate(walk(top, enter)):
            if count >= ENTRIES:
                raise ToolError(f"{folder.name} holds more than {ENTRIES:,} files, too many to check.")
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            is_folder, is_link = stat.S_ISDIR(status.st_mode), stat.S_ISLNK(status.st_mode)
            # A closed folder may hold anything, and a socket or a pipe leads to a process outside.
            odd = closed or not (is_folder or stat.S_ISREG(status.st_mode))
            if is_link:
                if is_dotenv(entry.name):
                    found.dotenv_links.append(path)
            elif odd or is_private(entry.name, status, private):
                found.hidden[path] = is_folder
            elif entry.name == ".git":
                found.git.append(path)
            # The database changes all the time, by no command's doing.
            if not is_folder and "/.git/" not in f"/{path}" and inode(status) not in private:
                found.versions[path] = hash(
                    (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
                )
    return found


def changes(before: FolderScan, after: FolderScan) -> list[Change]:
    old, new = before.versions, after.versions
    return [
        Change(path, "created" if path not in old else "deleted" if path not in new else "modified")
        for path in sorted(old.keys() | new.keys())
        if old.get(path) != new.get(path)
    ]
