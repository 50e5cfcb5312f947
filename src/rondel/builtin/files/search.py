"""Lists and searches a workspace."""

import contextlib
import fnmatch
import json
import os
import stat
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from rondel.builtin.files.confined import Place, is_private, read
from rondel.builtin.files.text import TextFile
from rondel.builtin.walk import BULKY, walk
from rondel.builtin.workspace import inode
from rondel.common.errors import ToolError

ENTRIES = 200
MATCHES = 50
SECONDS = 20.0
_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}


def listing(place: Place, glob: str | None, recursive: bool, offset: int) -> dict[str, Any]:
    entries = []
    for one, status in islice(_under(place, glob, recursive), offset, offset + ENTRIES + 1):
        entry: dict[str, Any] = {"path": one.path, "type": _KINDS.get(stat.S_IFMT(status.st_mode), "other")}
        entries.append(entry | {"bytes": status.st_size} if entry["type"] == "file" else entry)
    return {"entries": entries[:ENTRIES], "next_offset": offset + ENTRIES if len(entries) > ENTRIES else None}


def files_under(place: Place) -> Iterator[str]:
    return (
        one.path for one, status in _under(place, None, recursive=True) if not stat.S_ISDIR(status.st_mode)
    )


def search(place: Place, pattern: str, glob: str | None, literal: bool, ignore_case: bool) -> dict[str, Any]:
    command = [sys.executable, "-I", "-S", str(Path(__file__).with_name("matcher.py"))]
    skipped = 0
    with tempfile.TemporaryFile() as results:
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=results, stderr=subprocess.DEVNULL, start_new_session=True
        ) as matcher:
            assert matcher.stdin
            # The pipe breaks when the matcher has enough, or has run out of time.
            with contextlib.suppress(BrokenPipeError), matcher.stdin as feed:
                feed.write(_line([pattern, literal, ignore_case, MATCHES + 1, SECONDS]))
                feed.flush()
                for one, status in _under(place, glob, recursive=True):
                    if matcher.poll() is not None:
                        break
                    if stat.S_ISREG(status.st_mode):
                        try:
                            text = TextFile(read(one), one.path).text
                        except (ToolError, OSError):
                            skipped += 1
                        else:
                            feed.write(_line([one.path, text]))
        results.seek(0)
        matches = [json.loads(line) for line in results if line.endswith(b"\n")]
    if matches and "error" in matches[0]:
        raise ToolError(f"The pattern is not a regular expression: {matches[0]['error']}. Or set literal.")
    if matcher.returncode and not matches:
        raise ToolError(f"The search was stopped after {SECONDS:g} seconds. Simplify it, or narrow the path.")
    complete = not matcher.returncode and len(matches) <= MATCHES
    return {"matches": matches[:MATCHES], "complete": complete, "skipped_files": skipped}


def _line(value: list[Any]) -> bytes:
    return f"{json.dumps(value)}\n".encode()


def _under(place: Place, glob: str | None, recursive: bool) -> Iterator[tuple[Place, os.stat_result]]:
    """What the model may see at or below a place."""
    if place.status:
        yield place, place.status
        return

    def enter(entry: os.DirEntry[str]) -> bool:
        hidden = inode(entry.stat(follow_symlinks=False)) in place.private
        return recursive and entry.name not in BULKY and not hidden

    prefix = f"{place.path}/" if place.path else ""
    for path, entry, parent, _ in walk(place.parent, enter, prefix):
        if glob and not _fits(glob, entry.name, path, path.removeprefix(prefix)):
            continue
        try:
            status = entry.stat(follow_symlinks=False)
        except OSError:
            continue
        if not is_private(entry.name, status, place.private):
            yield Place(path, parent, [entry.name], status, place.private), status


def _fits(glob: str, *names: str) -> bool:
    # Here * crosses folders already, and **/ must also stand for no folder at all.
    return any(fnmatch.fnmatchcase(name, one) for name in names for one in (glob, glob.replace("**/", "")))
