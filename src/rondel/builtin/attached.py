"""Copies of attached files in a workspace. The database has the originals, so any copy can be made again."""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Callable
from pathlib import Path

from rondel.builtin.workspace import opened
from rondel.common.ids import new_id
from rondel.core import attachments
from rondel.core.files import File
from rondel.core.outputs import safe_name

_UNUSED_SECONDS = 86_400


def _top(workspace: Path) -> contextlib.AbstractContextManager[int]:
    return opened(workspace / attachments.FOLDER)


def has_folder(workspace: Path) -> bool:
    return (top := workspace / attachments.FOLDER).is_dir() and not top.is_symlink()


def make_folder(workspace: Path) -> None:
    """Call it with the workspace locked: only a command that starts afterwards is kept out of the folder."""
    if has_folder(workspace):
        return
    with opened(workspace) as top:
        with contextlib.suppress(FileNotFoundError):  # A command may have left a link in its place.
            os.unlink(attachments.FOLDER, dir_fd=top)
        os.mkdir(attachments.FOLDER, 0o700, dir_fd=top)
    with _top(workspace) as top:
        write_new(".gitignore", b"*\n", top)


def is_there(workspace: Path, folder: str) -> bool:
    """Whether the copy exists. Asking also marks it as used, so that it is not swept away."""
    try:
        with _top(workspace) as top, opened(folder, top) as own:
            os.utime(own)
    except OSError:
        return False
    return True


def put(workspace: Path, folder: str, file: File) -> None:
    """Writes a copy under a draft name and renames it, so that nobody ever finds half a file."""
    with _top(workspace) as top:
        os.mkdir(draft := new_id(f"{folder}."), 0o700, dir_fd=top)
        try:
            with opened(draft, top) as own:
                write_new(safe_name(file.name, file.media_type), file.data, own)
            os.rename(draft, folder, src_dir_fd=top, dst_dir_fd=top)
        except OSError:
            shutil.rmtree(draft, ignore_errors=True, dir_fd=top)
            if not is_there(workspace, folder):  # Another run may have put it there meanwhile.
                raise


def write_new(name: str, data: bytes, parent: int) -> None:
    with os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o444, dir_fd=parent), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def remove(workspace: Path, prefixes: tuple[str, ...]) -> None:
    _remove(workspace, lambda name, _: name.startswith(prefixes))


def remove_unused(workspace: Path) -> None:
    _remove(workspace, lambda _, status: status.st_mtime < time.time() - _UNUSED_SECONDS)


def _remove(workspace: Path, goes: Callable[[str, os.stat_result], bool]) -> None:
    if not has_folder(workspace):
        return
    with _top(workspace) as top:
        for name in os.listdir(top):  # noqa: PTH208 (a descriptor)
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(name, dir_fd=top, follow_symlinks=False)
                if stat.S_ISDIR(status.st_mode) and goes(name, status):
                    shutil.rmtree(name, dir_fd=top)
