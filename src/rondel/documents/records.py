"""CSV and JSON. Each record is a block of "name: value" lines, with the values as they were written."""

import itertools
import json
import re
import statistics
from collections.abc import Iterator
from typing import Any

from rondel.common import jsontext
from rondel.documents.blocks import AMOUNT, NUMBER, Block
from rondel.reading import Unreadable, unfenced
from rondel.reading.rows import SAMPLE_ROWS, Row, every_row

_NOT_SPACE = re.compile(r"\S")
_RECORD_CHARS = 700
_JSON_RULES = "Mend it there. JSON allows no comments, single quotes or trailing commas."


def read_csv(text: str) -> Iterator[Block]:
    return read_rows(every_row(unfenced(text.replace("\x00", ""))))


def read_rows(rows: Iterator[Row]) -> Iterator[Block]:
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    top, body, names = _header(sample)
    for number, cells in sample[:top]:
        yield Block(", ".join(filter(None, cells)), place=f"row {number}")
    # The latest row of several cells, and the columns in which the rows have had numbers.
    last, amounts = sample[max(body - 1, 0)][0] if sample else 0, list[int]()
    for number, cells in itertools.chain(sample[body:], rows):
        gap, last = number > last + 1, number if sum(map(bool, cells)) > 1 else last
        if numbers := [column for column, cell in enumerate(cells) if NUMBER.fullmatch(cell)]:
            amounts = [] if gap else numbers
        # After a break, words where the numbers were are the header of another table.
        elif gap and amounts and all(any(cells[n : n + 1]) for n in amounts) and len({*cells} - {""}) > 1:
            names, amounts = cells, []
            continue
        # Not zip_longest, which would walk a wide header once for each short row.
        named = zip(itertools.chain(names, itertools.repeat("")), cells, strict=False)
        yield Block("\n".join(_line(name, cell) for name, cell in named if cell), place=f"row {number}")


def _header(sample: list[Row]) -> tuple[int, int, list[str]]:
    """Where it starts and ends, and its names. Titles above it fill fewer cells than rows, or stop short."""
    rows = [cells for _, cells in sample]
    filled = [sum(map(bool, cells)) for cells in rows]
    if len(rows) < 2 or max(filled) < 2:
        return 0, 0, []
    reach = [max(at for at, cell in enumerate(cells) if cell) for cells in rows]
    least = max(2, statistics.median_high(filled) // 2 + 1)
    full = [at for at, count in enumerate(filled) if count >= least]
    at = full[0]
    wide = next((each for each in full if reach[each] >= statistics.median_high(reach)), at)
    # A short row is a header whose last column has no name, unless it reads like a note or stands apart.
    is_note = rows[at][0].endswith(":") or any(map(NUMBER.fullmatch, rows[at]))
    stands_apart = sample[wide][0] - sample[at][0] > wide - at
    if (is_note or stands_apart) and not any(map(NUMBER.fullmatch, rows[wide])):
        at = wide
    for top in range(max(at - 1, 0), min(at + 1, len(rows) - 2)):
        if names := _grouped(*rows[top : top + 3]):
            return top, top + 2, names
    numbers = [cell for cell in rows[at] if NUMBER.fullmatch(cell)]
    # Years and sizes head columns, but a row with other numbers in it is data.
    is_data = next(filter(None, rows[at])) in numbers or any(not cell.isdigit() for cell in numbers)
    return (0, 0, []) if is_data or at == len(rows) - 1 else (at, at + 1, rows[at])


def _grouped(upper: list[str], lower: list[str], data: list[str]) -> list[str]:
    """The names in a header of two rows, such as years over quarters, if these rows are one."""
    groups = list(itertools.accumulate(upper, lambda left, cell: str(cell or left), initial=""))[1:]
    repeats = any(len({*row} - {""}) < sum(map(bool, row)) for row in (upper, lower))
    over_amounts = any(map(AMOUNT.fullmatch, data)) and not any(map(AMOUNT.fullmatch, lower))
    grouped = repeats and over_amounts and 1 < len({*groups} - {""}) < sum(map(bool, groups))
    pairs = itertools.zip_longest(groups, lower, fillvalue="")
    return [" ".join(dict.fromkeys(pair)).strip() for pair in pairs] if grouped else []


def _line(name: str, value: str) -> str:
    return f"{name}: {value}" if name else value


class _Object(list[tuple[str, Any]]):
    """Its pairs, so that a repeated key loses nothing."""


def read_json(text: str) -> Iterator[Block]:
    """One value, or one on each line."""
    decoder = json.JSONDecoder(object_pairs_hook=_Object, parse_float=str, parse_int=str, strict=False)
    text, end, line, counted = unfenced(text), 0, 1, 0
    try:
        while start := _NOT_SPACE.search(text, end):
            first, (value, end) = end == 0, decoder.raw_decode(text, start.start())
            line, counted = line + text.count("\n", counted, start.start()), start.start()
            yield from _records(value, "" if first and not _NOT_SPACE.search(text, end) else f"line {line}")
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise Unreadable(f"is not valid JSON ({where}: {error.msg}). {_JSON_RULES}") from None
    except RecursionError:
        raise Unreadable("is nested more than can be read. Flatten it.") from None


def _records(value: Any, place: str, name: str = "") -> Iterator[Block]:
    """A small value is one record. A large one, or a list of objects, is taken apart."""
    if type(value) is list and _is_nested(value):
        yield from (block for n, item in enumerate(value) for block in _records(item, f"{place}[{n}]", name))
        return
    apart = isinstance(value, _Object) and (not place or sum(map(len, _lines(value, ""))) > _RECORD_CHARS)
    lines = list(_lines(_Object(pair for pair in value if not _is_nested(pair[1])) if apart else value, ""))
    # The name says what the record is, as in "returns" over "days: 30".
    text = "\n".join([f"{name}:", *lines] if name and lines else lines)
    yield Block(jsontext.well_formed(text), place=jsontext.well_formed(place))
    for key, item in (pair for pair in value if _is_nested(pair[1])) if apart else ():
        yield from _records(item, f"{place}.{key[:100]}".removeprefix("."), key)


def _lines(value: Any, name: str) -> Iterator[str]:
    if isinstance(value, _Object):
        for key, item in value:
            yield from _lines(item, f"{name[-100:]}.{key}" if name else key)
    elif _is_nested(value):
        for item in value:
            yield from _lines(item, name)
    else:
        items = [item for item in (value if isinstance(value, list) else [value]) if item is not None]
        if text := ", ".join(filter(None, (v.strip() if type(v) is str else json.dumps(v) for v in items))):
            yield _line(name, text)


def _is_nested(value: Any) -> bool:
    return isinstance(value, list) and (type(value) is _Object or any(isinstance(v, list) for v in value))
