"""Reads a batch's inputs from a folder, a CSV file or JSON Lines. A bad row or line spoils no other."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from rondel.common import jsontext, limits
from rondel.common.errors import ConfigError
from rondel.intake.batch import Item, item_of
from rondel.reading import naming, read_text, rows, unfenced, values

_CLUTTER = re.compile(r"\..*|~\$.*|Thumbs\.db|desktop\.ini|__MACOSX|__pycache__", re.IGNORECASE | re.DOTALL)
_OWN_ENDINGS = ("", ".partial", "-wal", "-shm", "-journal")  # A draft of the results, and SQLite's files.
_LINE = re.compile("[^\n]*\n|[^\n]+")


class Inputs(NamedTuple):
    items: Callable[[], Iterator[Item]]  # Each call starts from the first.
    columns: list[str]  # Those of a CSV file that become each run's context.


def read(path: Path, leave_out: Collection[str]) -> Inputs:
    """`leave_out` has the paths of the results and the database, which may be in the folder."""
    if path.is_dir():
        names = sorted(_names_in(path, leave_out))
        return Inputs(lambda: (_file(path, name) for name in names), [])
    reader = _READERS.get(path.suffix.lower())
    if reader is None and path.exists():
        raise ConfigError(
            f"A batch takes a folder, or a file that ends in {', '.join(_READERS)}, not {path}."
        )
    text = unfenced(read_text(path, limits.DOCUMENT_BYTES))
    if reader is None or "\x00" in text:
        raise ConfigError(f"{path} is not text. Save it as CSV or JSON Lines.")
    return reader(path.name, text)


def _names_in(folder: Path, leave_out: Collection[str]) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise ConfigError(f"Cannot read {error.filename}: {error.strerror}.")

    own = {path + ending for path in leave_out for ending in _OWN_ENDINGS}
    for place, folders, files in os.walk(folder, onerror=refuse):
        folders[:] = itertools.filterfalse(_CLUTTER.fullmatch, folders)
        for path in (Path(place, name) for name in itertools.filterfalse(_CLUTTER.fullmatch, files)):
            # Reading a pipe would never end. A broken link is listed, as an input that failed.
            if (path.is_file() or not path.exists()) and str(path.resolve()) not in own:
                yield path.relative_to(folder).as_posix()


def _file(folder: Path, name: str) -> Item:
    if (folder / name).resolve().is_relative_to(folder.resolve()):
        return Item(name, folder / name, source=name)
    return Item(name, source=name, problem="It is a link to something outside the folder. Copy that in.")


def _lines(text: str) -> Iterator[tuple[str, str]]:
    numbered = enumerate((found[0].strip().lstrip("\ufeff") for found in _LINE.finditer(text)), 1)
    return ((f"line {number}", line) for number, line in numbered if line)


def _plain(_: str, text: str) -> Inputs:
    return Inputs(lambda: (Item(line, source=source) for source, line in _lines(text)), [])


def _json_lines(name: str, text: str) -> Inputs:
    def one(source: str, line: str) -> Item:
        try:
            return item_of(jsontext.parse(line), source)
        except ValueError as error:
            return Item(line, source=source, problem=f"It is not JSON: {getattr(error, 'msg', error)}.")

    if next(_lines(text), ("", ""))[1] in ("[", "{"):  # It was printed to be read, and is one value.
        return _json(name, text)
    return Inputs(lambda: itertools.starmap(one, _lines(text)), [])


def _json(name: str, text: str) -> Inputs:
    found = [value for _, value in values.every_value(name, text)]
    listed = found[0] if len(found) == 1 and isinstance(found[0], list) else found
    return Inputs(lambda: (item_of(one, f"item {number}") for number, one in enumerate(listed, 1)), [])


def _csv(name: str, text: str) -> Inputs:
    with naming(name):
        header, _ = rows.ragged(text, "input", _heading)
    if twice := next((one for one, count in Counter(header).items() if one and count > 1), None):
        raise ConfigError(f"{name} has two columns named {twice!r}. Rename or remove one.")

    def one(number: int, cells: list[str]) -> Item:
        row = list(itertools.zip_longest(header, cells, fillvalue=""))
        # A table that a program exported may start with an unnamed column of row numbers.
        if any(cell and not heading for heading, cell in row[1:]):
            problem = (
                "A cell has no heading. Name its column, or put quotation marks round text with a comma."
            )
            return Item(", ".join(cells), source=f"row {number}", problem=problem)
        return item_of({heading: cell for heading, cell in row if heading}, f"row {number}")

    def items() -> Iterator[Item]:
        with naming(name):
            for number, cells in rows.ragged(text, "input", _heading)[1]:
                # Files that were joined end to end repeat their header.
                if len(header) == 1 or [*map(_heading, cells)] != header:
                    yield one(number, cells)

    return Inputs(items, [one for one in header if one not in ("", "input")] if "input" in header else [])


def _heading(written: str) -> str:
    bare = written.strip().lstrip("\ufeff")
    return "input" if bare.casefold() == "input" else bare


_READERS = {
    ".csv": _csv,
    ".tsv": _csv,
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".txt": _plain,
}
