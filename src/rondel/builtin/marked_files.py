"""The files in a workspace that a marked run has written. Reading one marks the reader, in any thread.

Their paths are listed in the folder of attached files, which no tool can change. So the list is shared,
copied and erased with the files themselves. Everything here blocks, and a writer holds the workspace's lock.
"""

import contextlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path

from rondel.builtin import attached
from rondel.builtin.workspace import opened, refusing
from rondel.common.ids import new_id
from rondel.core.attachments import FOLDER, SAVED_SOURCE

# Stands for every file, where it is not known which ones a command wrote.
EVERY = "."

_LIST = "untrusted"
_MOST_LISTED = 10_000


def listed(workspace: Path) -> set[str]:
    if not attached.has_folder(workspace):
        return set()
    try:
        descriptor = os.open(workspace / FOLDER / _LIST, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        with os.fdopen(descriptor, "rb") as file:
            return set(os.fsdecode(file.read()).split("\0")) - {""}
    except FileNotFoundError:
        return set()
    except OSError:
        return {EVERY}


def existing(workspace: Path, paths: Iterable[str]) -> set[str]:
    return {path for path in paths if os.path.lexists(workspace / path)}


def sources(workspace: Path, shown: Collection[str]) -> list[str]:
    """The mark for a result that shows these files, or only their names."""
    marked = listed(workspace)
    return [SAVED_SOURCE] if shown and (EVERY in marked or not marked.isdisjoint(shown)) else []


def store(workspace: Path, paths: Collection[str]) -> None:
    if paths == listed(workspace):
        return
    data = os.fsencode(EVERY if len(paths) > _MOST_LISTED else "\0".join(sorted(paths)))
    with refusing("The workspace cannot note which of its files are untrusted"):
        attached.make_folder(workspace)
        with opened(workspace / FOLDER) as top:
            try:
                attached.write_new(draft := new_id(_LIST), data, top)
                os.rename(draft, _LIST, src_dir_fd=top, dst_dir_fd=top)
            finally:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=top)
