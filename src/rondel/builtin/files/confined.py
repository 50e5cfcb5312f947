"""Reaches a file inside a workspace, and nothing else.

A path is followed one name at a time from an open folder, and the kernel never follows a link. So a command
that swaps a folder for a link meanwhile cannot lead it astray.
"""

import contextlib
import os
import stat
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from rondel.builtin.walk import DEPTH
from rondel.builtin.workspace import MOUNT, Inode, Workspaces, inode, is_dotenv, opened, refusing
from rondel.common import limits
from rondel.common.errors import ToolError
from rondel.common.ids import new_id
from rondel.core.attachments import FOLDER as ATTACHMENTS

FILE_BYTES = 10_000_000
_PATH_BYTES = 4_000
_NAME_BYTES = 255
_LINKS = 40


class Place(NamedTuple):
    path: str  # From the top of the workspace, with links resolved.
    parent: int  # The nearest folder that exists.
    rest: list[str]  # The names below it. None are left where the place is that folder itself.
    status: os.stat_result | None  # None where nothing is there yet.
    private: set[Inode]


def names_in(path: str, *, writing: bool = False) -> list[str]:
    """Refuses what is wrong with a path whatever is on the disk."""
    try:
        size = len(os.fsencode(path))
    except UnicodeEncodeError:
        size = None
    if size is None or size > _PATH_BYTES or "\x00" in path:
        raise ToolError("That path is too long, or has a character that no file name can hold.")
    inside = _below(path, MOUNT)
    if inside.startswith("/") or os.path.normpath(inside).split("/")[0] == "..":
        raise ToolError(f"{path} is outside the workspace. Give a path relative to it.")
    names = _split(inside)
    if writing:
        _check_writable(path, names)
    return names


def _below(path: str, top: str) -> str:
    return path[len(top) :].lstrip("/") if f"{path}/".startswith(f"{top}/") else path


def _split(path: str) -> list[str]:
    return [name for name in path.split("/") if name not in ("", ".")]


def _check_writable(path: str, names: list[str]) -> None:
    if not names or path.endswith("/"):
        raise ToolError(f"{path or '.'} names a folder. Give the path of a file.")
    if is_dotenv(names[-1]):
        raise _private(path)
    if any(name.casefold() == ".git" for name in names):
        raise ToolError(f"{path} belongs to git, which runs programs that are named there. It is read-only.")
    if names[0].casefold() == ATTACHMENTS:
        raise ToolError(f"{path} is among the attached files, which are read-only. Write a copy elsewhere.")
    if len(names) > DEPTH or any(len(os.fsencode(name)) > _NAME_BYTES for name in names):
        raise ToolError("That path is too deep, or a name in it is too long.")


def _private(path: str) -> ToolError:
    return ToolError(f"{path} is private. It cannot be read or changed.")


@contextlib.contextmanager
def locate(
    workspaces: Workspaces,
    folder: Path,
    path: str,
    *,
    writing: bool = False,
    attachments: Collection[str] = (),
) -> Iterator[Place]:
    ahead = names_in(path, writing=writing)
    with refusing(path), contextlib.ExitStack() as stack:
        private = workspaces.private(folder, attachments)
        parents, behind, links = [stack.enter_context(opened(folder))], list[str](), 0
        status: os.stat_result | None = None
        outside = ToolError(f"{path} leads outside the workspace.")
        while ahead:
            name = ahead[0]
            if name == "..":
                if not behind:
                    raise outside
                del ahead[0], parents[-1], behind[-1]
                continue
            try:
                seen = os.stat(name, dir_fd=parents[-1], follow_symlinks=False)
            except FileNotFoundError:
                if not writing or ".." in ahead:
                    raise
                break
            if inode(seen) in private or (len(ahead) == 1 and _is_dotenv_file(name, seen)):
                raise _private(path)
            if stat.S_ISLNK(seen.st_mode):
                if (links := links + 1) > _LINKS:
                    raise ToolError(f"{path} goes through too many links.")
                target = os.readlink(name, dir_fd=parents[-1])
                if target.startswith("/"):
                    target = _below(_below(target, str(folder)), MOUNT)
                    if target.startswith("/"):
                        raise outside
                    del parents[1:], behind[:]
                ahead[:1] = _split(target)
            elif stat.S_ISDIR(seen.st_mode) or len(ahead) > 1:
                parents.append(stack.enter_context(opened(name, parents[-1])))
                behind.append(ahead.pop(0))
            else:
                status = seen
                break
        names = [*behind, *ahead]
        if writing:
            _check_writable(path, names if ahead else [])
            # By name, since the database's journal files come and go.
            if any(folder.joinpath(*names).is_relative_to(one) for one in workspaces.reserved_in(folder)):
                raise _private(path)
        yield Place("/".join(names), parents[-1], ahead, status, private)


def _is_dotenv_file(name: str, status: os.stat_result) -> bool:
    return is_dotenv(name) and not stat.S_ISDIR(status.st_mode)


def is_private(name: str, status: os.stat_result, private: set[Inode]) -> bool:
    return inode(status) in private or _is_dotenv_file(name, status)


def read(place: Place, most_bytes: int | None = None) -> bytes:
    if place.status is None:
        raise ToolError(f"{place.path or '.'} is a folder. List it instead.")
    # Checked before opening, which a device may act on, and after, since the file may have been swapped.
    # An attached file may be larger than the tools can write, and must be read all the same.
    most = most_bytes or (limits.DOCUMENT_BYTES if place.path.startswith(f"{ATTACHMENTS}/") else FILE_BYTES)
    _check_readable(place, place.status, most)
    flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    with os.fdopen(os.open(place.rest[0], flags, dir_fd=place.parent), "rb") as file:
        status = os.fstat(file.fileno())
        _check_readable(place, status, most)
        return file.read(status.st_size)


def _check_readable(place: Place, status: os.stat_result, most: int) -> None:
    if is_private(place.rest[0], status, place.private):
        raise _private(place.path)
    if not stat.S_ISREG(status.st_mode):
        raise ToolError(f"{place.path} is not an ordinary file.")
    if status.st_nlink > 1:
        raise ToolError(f"{place.path} is a hard link, and its other name may be private. It is off limits.")
    if status.st_size > most:
        raise ToolError(f"{place.path} is larger than {most:,} bytes.")


def write(place: Place, data: bytes) -> None:
    """Writes a draft and renames it, so that a reader or a crash finds either the old contents or the new."""
    with contextlib.ExitStack() as closing, contextlib.ExitStack() as undo:
        parent = place.parent
        for name in place.rest[:-1]:
            os.mkdir(name, dir_fd=parent)
            undo.callback(os.rmdir, name, dir_fd=parent)
            parent = closing.enter_context(opened(name, parent))
        draft, old = new_id(".rondel"), place.status
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with os.fdopen(os.open(draft, flags, 0o600 if old else 0o666, dir_fd=parent), "wb") as file:
            undo.callback(os.unlink, draft, dir_fd=parent)
            if old:
                with contextlib.suppress(OSError):  # Only root may give a file away.
                    os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), old.st_mode & 0o777)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, place.rest[-1], src_dir_fd=parent, dst_dir_fd=parent)
        undo.pop_all()
        with contextlib.suppress(OSError):  # The file is replaced, so this must not fail the write.
            os.fsync(parent)
