"""CSV, with any of the usual delimiters. Rows are numbered as a spreadsheet numbers them."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from rondel.common import limits
from rondel.common.errors import ConfigError
from rondel.reading.text import Unreadable, naming

SAMPLE_ROWS = 50
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[ \t]*\n', re.IGNORECASE)
_SAMPLE_CHARS = 100_000
_NEVER_CLOSED = "has a quotation mark in row {} that is never closed. Close or remove it."

Row = tuple[int, list[str]]
Heading = Callable[[str], str]  # Gives a heading its one spelling.


def every_row(text: str) -> Iterator[Row]:
    """Those that are not empty, of a table whose columns are not known. The text must have no NUL."""
    text, delimiters = _without_hint(text)
    return _rows(text, max(delimiters, key=lambda each: _fit(text, each)), strict=False)


def under_header(
    name: str, text: str, needed: Sequence[str], heading: Heading
) -> tuple[list[str], list[tuple[str, dict[str, str]]]]:
    """The headings, and each row's place and filled cells. The header is the first row with a `needed`."""
    if not text.strip():
        return [], []
    at, delimiter, header = _header(name, text, needed, heading)
    text, _ = _without_hint(text)
    if twice := next((one for one, count in Counter(header).items() if one and count > 1), None):
        raise ConfigError(f"{name} has two columns named {twice!r}. Rename or remove one.")
    found = []
    with naming(name):
        for number, cells in _rows(text, delimiter, strict=True, after=at):
            # Files that were joined end to end repeat their header.
            if len(cells) == len(header) and [*map(heading, cells)] == header:
                continue
            # A table that a program exported may start with an unnamed column of row numbers.
            named = zip(itertools.chain(header, itertools.repeat("")), cells, strict=False)
            filled = {key: cell for place, (key, cell) in enumerate(named) if cell and (key or place)}
            if "" in filled:
                raise ConfigError(
                    f"{name}, row {number}: a cell has no heading. Name its column, or put quotation marks "
                    f"round text that holds {delimiter!r}."
                )
            found.append((f"{name}, row {number}", filled))
    return header, found


def ragged(text: str, known: str, heading: Heading) -> tuple[list[str], Iterator[Row]]:
    """The headings, and the rows below them as they are. The header may stand below a title.

    A header that has the `known` heading says how the rows are split, and otherwise the rows do.
    """
    try:
        at, delimiter, header = _header("", text, [known], heading)
        return header, _rows(_without_hint(text)[0], delimiter, strict=True, after=at)
    except ConfigError:
        sample = [*itertools.islice(every_row(text), SAMPLE_ROWS)]
    titles = next((place for place, (_, cells) in enumerate(sample) if any(cells[1:])), len(sample))
    widths = [len(cells) for _, cells in sample[titles:]]
    # Commas that split only some of the rows, under a lone heading, are part of the text.
    if titles and widths.count(max(widths[:1], default=0)) < max(2, 0.9 * len(widths)):
        titles, text = 0, f"sep={_NO_DELIMITER}\n{_without_hint(text)[0]}"
    rows = itertools.islice(every_row(text), titles, None)
    return [*map(heading, next(rows, (0, []))[1])], rows


def _header(name: str, text: str, needed: Sequence[str], heading: Heading) -> tuple[int, str, list[str]]:
    """Its line's number, the delimiter and the headings. It may stand below a title."""
    text, delimiters = _without_hint(text[:_SAMPLE_CHARS])
    for number, line in enumerate(text.split("\n")[:SAMPLE_ROWS], 1):
        # Under a lone heading, a comma is part of the text.
        for delimiter in [one for one in delimiters if one in line or one == delimiters] or [_NO_DELIMITER]:
            if set(header := [*map(heading, next(_reader([line], delimiter), []))]) & set(needed):
                return number, delimiter, header
    raise ConfigError(f"{name} has no column named {needed[0]!r}. It needs a header row that names one.")


def _without_hint(text: str) -> tuple[str, str]:
    """And the delimiters that it may have. Excel takes a first line such as `sep=;` for the delimiter."""
    hint = _EXCEL_HINT.match(text)
    return (text[hint.end() :], hint[1].strip('"') or _DELIMITERS) if hint else (text, _DELIMITERS)


def _reader(lines: Iterator[str] | list[str], delimiter: str, *, strict: bool = False) -> Iterator[list[str]]:
    # The module's limit on a cell is for the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), limits.DOCUMENT_CHARS))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _rows(text: str, delimiter: str, *, strict: bool, after: int = 0) -> Iterator[Row]:
    # The reader says nothing of a quote that is never closed, but such a quote swallows this last line.
    lines = itertools.chain(itertools.islice(io.StringIO(text), after, None), [] if strict else ["\x00"])
    number = after
    try:
        for number, row in enumerate(_reader(lines, delimiter, strict=strict), after + 1):
            if not strict and row != ["\x00"] and "".join(row[-1:]).endswith("\x00"):
                raise Unreadable(_NEVER_CLOSED.format(number))
            if any(cells := [cell.strip() for cell in row]) and (strict or row != ["\x00"]):
                yield number, cells
    except csv.Error as error:
        other = f"cannot be read as CSV at row {number + 1} ({error}). Check its quotation marks."
        raise Unreadable(_NEVER_CLOSED.format(number + 1) if "end of data" in str(error) else other) from None


def _fit(text: str, delimiter: str) -> tuple[bool, int, int]:
    """The right delimiter gives most rows one width, the header among them, and leaves no stray quotes."""
    sample = itertools.islice(_reader(io.StringIO(text[:_SAMPLE_CHARS]), delimiter), SAMPLE_ROWS)
    rows = [row for row in sample if len(row) > 1]
    width, count = (Counter(map(len, rows)).most_common(1) or [(0, 0)])[0]
    strays = sum(cell.count('"') % 2 for row in rows for cell in row)
    return count > 1, count - strays, width
