"""Finds the files of a body of knowledge, and reads each into rows."""

import asyncio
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
from rondel.core.attachments import FOLDER as ATTACHMENTS
from rondel.documents import parse
from rondel.documents.blocks import Block
from rondel.documents.kinds import SUFFIXES, SUPPORTED, blocks_of
from rondel.embedding.words import terms
from rondel.knowledge.chunks import chunks
from rondel.knowledge.tables import FileRow, PassageRow
from rondel.settings.knowledge import Knowledge
from rondel.store.transaction import pack

# Raise it when the readers, the chunker or the word index change, so that every file is read again.
_FORMAT = 2
_MOST_PASSAGES = 200_000
# Some file systems keep times no finer than this, so a second edit within it could go unseen.
_TICK_SECONDS = 2
_CLUTTER = {"node_modules", "__pycache__", "__MACOSX", ATTACHMENTS}
# People expect these formats to be read, so a sync reports them as skipped.
_UNSUPPORTED = {".doc", ".ppt", ".pages", ".numbers", ".epub", ".msg"}
_CALLER = (None, None)  # Syncs share one turn at the readers, apart from every tenant's.


class SourceFile(NamedTuple):
    path: str
    stamp: str  # Starts with the tag of the path that it was found under, and changes when the file does.
    settled: bool  # False where the file's time cannot be trusted yet.


@dataclass
class Scan:
    files: dict[str, SourceFile] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    unseen: list[str] = field(default_factory=list)  # What could not be looked at, and so may still be there.
    ignored: int = 0
    filled: set[str] = field(default_factory=set)  # The tags of the paths that hold any document.
    empty: dict[str, Path] = field(default_factory=dict)  # The other paths, by tag.
    hollow: dict[tuple[str, str], Path] = field(default_factory=dict)  # Empty subfolders, by tag and source.

    def lacks(self, source: str) -> bool:
        return source not in self.files and not any(f"/{each}/" in f"/{source}/" for each in self.unseen)

    def emptied(self, source: str, stored: FileRow) -> Path | None:
        """The empty folder that a missing file was in, or may have been in if the paths have changed."""
        tag = stored.stamp.partition(" ")[0]
        if tag not in self.filled:
            return self.empty.get(tag) or next(iter(self.empty.values()), None)
        above = (self.hollow.get((tag, str(folder))) for folder in PurePosixPath(source).parents)
        return next(filter(None, above), None)


def _tag(path: Path) -> str:
    return digest(jsontext.well_formed(str(path)))[:8]


def scan(knowledge: Knowledge) -> Scan:
    """It blocks."""
    walk = _Walk([os.path.realpath(path) for path in knowledge.paths])
    for path, real in zip(knowledge.paths, walk.roots, strict=True):
        walk.tag = _tag(path)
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
        if walk.tag not in walk.found.filled and not walk.has_files_in(real):
            walk.found.empty[walk.tag] = path
    return walk.found


class _Walk:
    def __init__(self, roots: list[str]) -> None:
        self.roots = roots
        self.found = Scan()
        self.tag = ""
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
                    is_new, inside = path not in self._seen, self._entries(path, f"{source}/")
                    entries += inside
                    if is_new and not inside:
                        self.found.hollow[self.tag, source] = root / source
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
        self.found.files[source] = SourceFile(real, f"{self.tag} {stamp if settled else ''}", settled)
        self.found.filled.add(self.tag)

    def has_files_in(self, real: str) -> bool:
        """A path inside an earlier one has had its files found already."""
        return any(Path(file.path).is_relative_to(real) for file in self.found.files.values())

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


async def read(
    knowledge: str, source: str, found: SourceFile, stored: FileRow | None
) -> tuple[FileRow, list[PassageRow] | None]:
    """Gives no passages where those that are stored should stay. Raises OSError."""
    data, hash = await asyncio.to_thread(_load, found.path)
    if stored and stored.hash == hash:
        return stored._replace(stamp=found.stamp), None
    try:
        blocks = await parse(blocks_of, data, source, _CALLER)
        passages = await asyncio.to_thread(_passages, knowledge, source, [b for b in blocks if not b.unread])
        problem = _passed_over(source, [block for block in blocks if block.unread])
        if not blocks and data.startswith(b"%PDF-"):
            problem = f"{source} has no text in it, and may be a scan. Run it through OCR first."
        if problem and not passages:
            raise ConfigError(problem)
    except ConfigError as error:
        kept = stored.passages if stored else 0
        return FileRow(
            found.stamp, hash, kept, f"{error}{' Its earlier passages are kept.' * bool(kept)}"
        ), None
    return FileRow(found.stamp, hash, len(passages), problem), passages


def _load(path: str) -> tuple[bytes, str]:
    with Path(path).open("rb") as file:
        # One byte too many is enough for the reader to refuse it.
        data = file.read(min(os.fstat(file.fileno()).st_size, limits.DOCUMENT_BYTES) + 1)
    return data, f"{_FORMAT} {hashlib.sha256(data).hexdigest()}"


def _passed_over(source: str, parts: list[Block]) -> str | None:
    places: dict[str, list[str]] = {}
    for part in parts:
        places.setdefault(part.text, []).append(part.place)
    listed = "; ".join(f"{', '.join(where)} {why}" for why, where in places.items())
    advice = " Run a scan through OCR first." * any(part.place.startswith("page") for part in parts)
    return f"{source} has parts that were not read: {listed}{advice}" if parts else None


def _passages(knowledge: str, source: str, blocks: list[Block]) -> list[PassageRow]:
    rows: list[PassageRow] = []
    repeats: Counter[str] = Counter()
    name = terms(PurePosixPath(source).stem)
    for text, place, meaning in chunks(blocks):
        if len(rows) == _MOST_PASSAGES:
            raise ConfigError(f"{source} makes more than {_MOST_PASSAGES:,} passages. Split it up.")
        repeats[text] += 1
        id = f"psg_{digest(knowledge, source, text, repeats[text])[:24]}"
        body = pack([text, place] if meaning == text else [text, place, meaning])
        rows.append(PassageRow(id, digest(meaning), name + terms(meaning), body))
    return rows
