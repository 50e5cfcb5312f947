"""Goes through a folder by descriptors, so that no link leads out of it, even one that is swapped in."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# Listings and searches enter these only when asked to.
BULKY = frozenset({".git", ".hg", ".svn", ".venv", "node_modules", "__pycache__"})
DEPTH = 64


class WalkEntry(NamedTuple):
    path: str
    entry: os.DirEntry[str]
    parent: int  # A descriptor. Like the entry, it is valid until the walk goes on.
    closed: bool  # A folder that should have been entered, and could not be.


def walk(top: int, enter: Callable[[os.DirEntry[str]], bool], prefix: str = "") -> Iterator[WalkEntry]:
    """Everything under `top` in order of name, with each folder before its contents."""
    return _walk(top, _entries(top), enter, prefix, DEPTH)


def _walk(
    parent: int,
    entries: list[os.DirEntry[str]],
    enter: Callable[[os.DirEntry[str]], bool],
    prefix: str,
    depth: int,
) -> Iterator[WalkEntry]:
    for entry in entries:
        path, child, closed = prefix + entry.name, None, False
        inside: list[os.DirEntry[str]] = []
        try:
            try:
                if entry.is_dir(follow_symlinks=False) and enter(entry):
                    child = os.open(entry.name, FOLDER, dir_fd=parent)
                    os.stat(".", dir_fd=child)  # A folder may show its names and still bar the way to them.
                    inside, closed = (_entries(child), False) if depth else ([], True)
            except FileNotFoundError:
                continue
            except OSError:
                closed = True
            yield WalkEntry(path, entry, parent, closed)
            if child is not None:
                yield from _walk(child, inside, enter, f"{path}/", depth - 1)
        finally:
            if child is not None:
                os.close(child)


def _entries(folder: int) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        return sorted(entries, key=lambda entry: entry.name)
