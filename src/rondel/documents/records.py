"""CSV and JSON. Each record is a block of "name: value" lines, with the values as they were written."""

import itertools
import json
import re
import statistics
from collections.abc import Iterator
from typing import Any

from rondel.common import jsontext, limits
from rondel.documents.blocks import Block
from rondel.reading import Unreadable, unfenced
from rondel.reading.rows import SAMPLE_ROWS, every_row

_NUMBER = re.compile(r"[-+$€£]?\d[\d.,:/ -]*%?")
_NOT_SPACE = re.compile(r"\S")
_RECORD_CHARS = 700
_JSON_RULES = "Mend it there. JSON allows no comments, single quotes or trailing commas."


def read_csv(text: str) -> Iterator[Block]:
    rows = every_row(unfenced(text))
    sample = list(itertools.islice(rows, SAMPLE_ROWS))
    at = _header(sample)
    names = [] if at is None else sample[at][1]
    for number, cells in sample[: at or 0]:
        yield Block(", ".join(filter(None, cells)), place=f"row {number}")
    for number, cells in itertools.chain(sample[0 if at is None else at + 1 :], rows):
        # Not zip_longest, which would walk a wide header once for each short row.
        named = zip(itertools.chain(names, itertools.repeat("")), cells, strict=False)
        yield Block("\n".join(_line(name, cell) for name, cell in named if cell), place=f"row {number}")


def _header(sample: list[tuple[int, list[str]]]) -> int | None:
    """Titles and notes above the header fill fewer cells than the rows do, or stop short of them."""
    rows = [cells for _, cells in sample]
    filled = [sum(map(bool, cells)) for cells in rows]
    if len(rows) < 2 or max(filled) < 2:
        return None
    reach = [max(at for at, cell in enumerate(cells) if cell) for cells in rows]
    least = max(2, statistics.median_high(filled) // 2 + 1)
    full = [at for at, count in enumerate(filled) if count >= least]
    at = full[0]
    wide = next((each for each in full if reach[each] >= statistics.median_high(reach)), at)
    # A short row is a header whose last column has no name, unless it reads like a note or stands apart.
    is_note = rows[at][0].endswith(":") or any(map(_NUMBER.fullmatch, rows[at]))
    stands_apart = sample[wide][0] - sample[at][0] > wide - at
    if (is_note or stands_apart) and not any(map(_NUMBER.fullmatch, rows[wide])):
        at = wide
    first = next(filter(None, rows[at]))
    numbers = [cell for cell in rows[at] if _NUMBER.fullmatch(cell)]
    # Years and sizes head columns, but a row with other numbers in it is data.
    is_data = first in numbers or any(not cell.isdigit() for cell in numbers)
    return None if is_data or at == len(rows) - 1 else at


def _line(name: str, value: str) -> str:
    return f"{name}: {value}" if name else value


class _Object(list[tuple[str, Any]]):
    """Its pairs, so that a repeated key loses nothing."""


_DECODER = json.JSONDecoder(
    object_pairs_hook=_Object, parse_float=str, parse_int=str, parse_constant=str, strict=False
)


def read_json(text: str) -> Iterator[Block]:
    """One value, or one on each line."""
    text = unfenced(text)
    end, line, counted = 0, 1, 0
    while start := _NOT_SPACE.search(text, end):
        first = end == 0
        try:
            value, end = _DECODER.raw_decode(text, start.start())
        except json.JSONDecodeError as error:
            where = f"line {error.lineno}, column {error.colno}"
            raise Unreadable(f"is not valid JSON ({where}: {error.msg}). {_JSON_RULES}") from None
        except RecursionError:
            raise _too_deep() from None
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        alone = first and not _NOT_SPACE.search(text, end)
        yield from _records(value, "" if alone else f"line {line}", "", 0)


def _records(value: Any, place: str, name: str, depth: int) -> Iterator[Block]:
    """A small value is one record. A large one, or a list of objects, is taken apart."""
    if depth > limits.JSON_DEPTH:
        raise _too_deep()
    is_list = type(value) is list and any(isinstance(item, list) for item in value)
    if is_list:
        for index, item in enumerate(value):
            yield from _records(item, f"{place}[{index}]", name, depth + 1)
    elif isinstance(value, _Object) and (not place or not _is_small(value)):
        plain = _Object(pair for pair in value if not _is_nested(pair[1]))
        yield _record(plain, place, name)
        for key, item in value:
            if _is_nested(item):
                yield from _records(item, _path(place, key[:100]), key, depth + 1)
    else:
        yield _record(value, place, name)


def _record(value: Any, place: str, name: str) -> Block:
    lines = list(_lines(value, "", 0))
    # The name says what the record is, as in "returns" over "days: 30".
    text = "\n".join([f"{name}:", *lines] if name and lines else lines)
    return Block(jsontext.well_formed(text).replace("\x00", ""), place=jsontext.well_formed(place))


def _lines(value: Any, name: str, depth: int) -> Iterator[str]:
    if depth > limits.JSON_DEPTH:
        raise _too_deep()
    if isinstance(value, _Object):
        for key, item in value:
            yield from _lines(item, _path(name[-100:], key), depth + 1)
    elif _is_nested(value):
        for item in value:
            yield from _lines(item, name, depth + 1)
    elif text := ", ".join(filter(None, map(_scalar, value if isinstance(value, list) else [value]))):
        yield _line(name, text)


def _is_nested(value: Any) -> bool:
    return isinstance(value, list) and (type(value) is _Object or any(isinstance(v, list) for v in value))


def _is_small(value: Any) -> bool:
    return all(size <= _RECORD_CHARS for size in itertools.accumulate(map(len, _lines(value, "", 0))))


def _scalar(value: str | bool | None) -> str:
    return value.strip() if isinstance(value, str) else "" if value is None else str(value).lower()


def _path(path: str, key: str) -> str:
    return f"{path}.{key}" if path else key


def _too_deep() -> Unreadable:
    return Unreadable(f"is nested more than {limits.JSON_DEPTH} levels deep. Flatten it.")
