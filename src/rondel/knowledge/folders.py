"""Finds the files of a body of knowledge, and reads each into rows. Everything here blocks."""

import hashlib
import os
import stat
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from rondel.common import jsontext, limits
from rondel.common.errors import ConfigError
from rondel.common.ids import digest
from rondel.documents.kinds import SUFFIXES, SUPPORTED, blocks_of
from rondel.embedding.words import terms
from rondel.knowledge.chunks import chunks
from rondel.knowledge.tables import FileRow, PassageRow
from rondel.settings.knowledge import Knowledge
from rondel.store.transaction import pack

# Raise it when the readers, the chunker or the word index change, so that every file is read again.
_FORMAT = 1
_MOST_PASSAGES = 200_000
# Some file systems keep times no finer than this, so a second edit within it could go unseen.
_TICK_SECONDS = 2
_CLUTTER = {"node_modules", "__pycache__", "__MACOSX"}
# People expect these formats to be read, so a sync reports them as skipped.
_UNSUPPORTED = {
    ".doc",
    ".docm",
    ".rtf",
    ".odt",
    ".ods",
    ".odp",
    ".xls",
    ".xlsx",
    ".ppt",
    ".pptx",
    ".pages",
    ".epub",
}


class SourceFile(NamedTuple):
    path: str
    stamp: str  # Changes when the file does. Empty where the file's time cannot be trusted.


@dataclass
class Scan:
    files: dict[str, SourceFile] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    unseen: list[str] = field(default_factory=list)  # What could not be looked at, and so may still be there.
    ignored: int = 0

    def lacks(self, source: str) -> bool:
        return source not in self.files and not any(f"/{each}/" in f"/{source}/" for each in self.unseen)


def scan(knowledge: Knowledge) -> Scan:
    walk = _Walk([os.path.realpath(path) for path in knowledge.paths])
    for path, real in zip(knowledge.paths, walk.roots, strict=True):
        try:
            if stat.S_ISDIR(path.stat().st_mode):
                walk.folder(real, path)
            elif path.name.startswith(".env"):
                walk.skip(path.name, "may hold secrets, so it is never read.")
            else:
                walk.file(real, path.name, path.parent)
        except OSError as error:
            raise ConfigError(
                f"Cannot read {path}, a path of the knowledge {knowledge.name!r}: {error.strerror}. "
                "Put it back or correct `paths`. What was stored is unchanged."
            ) from None
    return walk.found


class _Walk:
    def __init__(self, roots: list[str]) -> None:
        self.roots = roots
        self.found = Scan()
        self._seen: set[str] = set()

    def folder(self, real: str, root: Path) -> None:
        # Links wait until last, so that a file is known by its own name.
        entries, links = self._entries(real, ""), list[tuple[os.DirEntry[str], str]]()
        while entries or links:
            is_link = not entries
            entry, source = (entries or links).pop()
            try:
                if entry.is_symlink() and not is_link:
                    links.append((entry, source))
                    continue
                path = os.path.realpath(entry.path) if is_link else entry.path
                suffix = entry.name[entry.name.rfind(".") :].lower()
                if not (entry.is_dir() or suffix in SUFFIXES or suffix in _UNSUPPORTED):
                    self.found.ignored += 1
                elif is_link and not self._may_follow(Path(path)):
                    self.skip(
                        source, "is a link to something hidden or outside `paths`. List its target there."
                    )
                elif entry.is_dir():
                    entries += self._entries(path, f"{source}/")
                elif suffix in _UNSUPPORTED:
                    self.skip(source, f"is not a supported kind of file. {SUPPORTED}")
                else:
                    self.file(path, source, root)
            except OSError as error:
                self.skip(source, f"cannot be read: {error.strerror}.")
                if not isinstance(error, FileNotFoundError):
                    self.found.unseen.append(source)

    def file(self, real: str, source: str, root: Path) -> None:
        if real in self._seen:
            return
        self._seen.add(real)
        status = os.stat(real)  # noqa: PTH116 (making a Path costs more than the call)
        if not stat.S_ISREG(status.st_mode):
            return self.skip(source, "is not an ordinary file.")
        # Where two folders hold the same name, the later one is told apart by its folder.
        above = list(root.parts[1:])
        while (source := jsontext.well_formed(source)) in self.found.files:
            source = f"{above.pop() if above else '_'}/{source}"
        settled = time.time() - status.st_ctime > _TICK_SECONDS
        stamp = f"{_FORMAT} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
        self.found.files[source] = SourceFile(real, stamp if settled else "")

    def skip(self, source: str, problem: str) -> None:
        source = jsontext.well_formed(source)
        self.found.skipped[source] = f"{source} {problem}"

    def _entries(self, real: str, prefix: str) -> list[tuple[os.DirEntry[str], str]]:
        if real in self._seen:
            return []
        self._seen.add(real)
        with os.scandir(real) as entries:
            shown = [(entry, prefix + entry.name) for entry in entries if not _is_hidden(entry.name)]
        return sorted(shown, key=lambda pair: pair[1], reverse=True)

    def _may_follow(self, target: Path) -> bool:
        within = (target.relative_to(root).parts for root in self.roots if target.is_relative_to(root))
        # Kubernetes mounts files as links into a folder named `..data`.
        return any(all(part.startswith("..") or not _is_hidden(part) for part in parts) for parts in within)


def _is_hidden(name: str) -> bool:
    # Office keeps a lock file, ~$name, beside each open document.
    return name.startswith((".", "~$")) or name in _CLUTTER


def read(
    knowledge: str, source: str, found: SourceFile, stored: FileRow | None
) -> tuple[FileRow, list[PassageRow]]:
    """A file whose bytes are those stored is not parsed, and comes with no passages. Raises OSError."""
    with Path(found.path).open("rb") as file:
        # One byte too many is enough for the reader to refuse it.
        data = file.read(min(os.fstat(file.fileno()).st_size, limits.DOCUMENT_BYTES) + 1)
    hash = f"{_FORMAT} {hashlib.sha256(data).hexdigest()}"
    if stored and stored.hash == hash:
        return stored._replace(stamp=found.stamp), []
    try:
        passages = _passages(knowledge, source, data)
    except ConfigError as error:
        return FileRow(found.stamp, hash, 0, str(error)), []
    return FileRow(found.stamp, hash, len(passages), None), passages


def _passages(knowledge: str, source: str, data: bytes) -> list[PassageRow]:
    rows: list[PassageRow] = []
    repeats: Counter[str] = Counter()
    name = terms(PurePosixPath(source).stem)
    for text, place, meaning in chunks(blocks_of(data, source)):
        if len(rows) == _MOST_PASSAGES:
            raise ConfigError(f"{source} makes more than {_MOST_PASSAGES:,} passages. Split it up.")
        repeats[text] += 1
        id = f"psg_{digest(knowledge, source, text, repeats[text])[:24]}"
        body = pack([text, place] if meaning == text else [text, place, meaning])
        rows.append(PassageRow(id, digest(meaning), name + terms(meaning), body))
    return rows
