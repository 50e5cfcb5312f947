"""Reads an eval file: YAML, JSON Lines or CSV."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rondel import reading
from rondel.core import checks, jsontext
from rondel.core.errors import ConfigError, nearest
from rondel.documents import records
from rondel.documents.blocks import Unreadable
from rondel.evaluation import cases, expect, yaml_text
from rondel.evaluation.cases import Record, Suite
from rondel.evaluation.values import within
from rondel.memory import card, importing

_YAML, _JSON, _CSV = (".yaml", ".yml"), (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
_COLUMNS = [key for key in (*cases.CASE_KEYS, *expect.KEYS) if key not in ("turns", "expect")]
_TABLES = ("profile", "context", "stand_ins", "fields")
_NAMES = ("status", "tools", "not_tools", "tool_order", "citations", "flags", "not_flags", "function")
_LISTS = ("memory", "contains", "contains_any", "not_contains", *_NAMES)
_STARTS_AS_JSON = re.compile(r'\{|\[\s*[]"{]')
_ROWS_ABOVE_HEADER = 30


def read(path: Path) -> Suite:
    """Blocks, and imports the functions that the file names."""
    if (suffix := path.suffix.lower()) not in (*_YAML, *_JSON, *_CSV):
        raise ConfigError(f"The name of {path} must end in .yaml, .jsonl, .json or .csv.")
    name, text = str(path), records._unfenced(reading.read_text(path))
    if suffix in _CSV:
        return cases.suite(path, {}, _joined(_rows(name, text)))
    if suffix in _JSON:
        found = list(importing._json(name, text, set()))
    else:
        found = [] if (value := yaml_text.parse(name, text)) is None else [(name, value)]
    top: dict[str, Any] = {}
    match found:
        case [(_, list(listed))]:
            pass
        case [(_, dict(top))] if "cases" in top or not top.keys() & {"input", "turns"}:
            listed = checks.listed(f"{name}: cases", top.get("cases") or [])
        case _:
            return cases.suite(path, {}, found)
    return cases.suite(path, top, [(f"{name}, case {number}", one) for number, one in enumerate(listed, 1)])


def _rows(name: str, text: str) -> Iterator[Record]:
    if not text.strip():
        return
    hint = records._EXCEL_HINT.match(text)
    text = text[hint.end() :] if hint else text
    try:
        delimiter = max(records._DELIMITERS, key=lambda each: (_heads(text, each), records._fit(text, each)))
        rows = iter(list(records._rows(text, delimiter)))
    except Unreadable as error:
        raise ConfigError(f"{name} {error}") from None
    above = itertools.islice(rows, _ROWS_ABOVE_HEADER)
    if not (header := next((heads for _, cells in above if "input" in (heads := _headings(cells))), None)):
        raise ConfigError(
            f"{name} has no column named 'input'. It needs a header row, such as input,contains."
        )
    for heading in filter(None, header):
        key, dot, _ = heading.partition(".")
        if key not in (known := _TABLES if dot else _COLUMNS):
            raise ConfigError(f"{name} cannot have a column {heading!r}. {nearest(key, known)}")
        if header.count(heading) > 1:
            raise ConfigError(f"{name} has two columns named {heading!r}. Remove one.")
    for number, cells in rows:
        with within(place := f"{name}, row {number}"):
            filled = [(heading, cell) for heading, cell in itertools.zip_longest(header, cells) if cell]
            if not all(heading for heading, _ in filled):
                raise ConfigError(
                    f"A cell has no heading. Put quotation marks round text that holds {delimiter!r}."
                )
            if _headings(cells) != header:
                yield place, _record(filled)


def _heads(text: str, delimiter: str) -> bool:
    """Whether it parts `input` from another heading."""
    lines = text[:100_000].split("\n")[:_ROWS_ABOVE_HEADER]
    return any(delimiter in line and "input" in _headings(line.split(delimiter)) for line in lines)


def _headings(cells: list[str]) -> list[str]:
    """`Not contains` is not_contains. After a dot comes a name of the user's own."""
    return [
        card.attribute(key) + dot + own.strip() for key, dot, own in (cell.partition(".") for cell in cells)
    ]


def _record(cells: list[tuple[str, str]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for heading, cell in cells:
        key, dot, own = heading.partition(".")
        table = record.setdefault("expect", {}) if key in expect.KEYS else record
        value = _value(key, cell)
        if key in _TABLES:
            value = table.get(key, {}) | ({own: value} if dot else checks.table(key, value))
        table[key] = value
    return record


def _value(key: str, cell: str) -> Any:
    if key in (*_TABLES, *_LISTS) and _STARTS_AS_JSON.match(cell):
        try:
            return jsontext.parse(cell)
        except ValueError as error:
            raise ConfigError(f"{key} starts as JSON does, but is not valid JSON: {error}.") from None
    if key in _LISTS:
        return [one.strip() for one in re.split("[\n,;]" if key in _NAMES else "\n", cell) if one.strip()]
    return cell


def _joined(rows: Iterator[Record]) -> list[Record]:
    """Neighbouring rows with one name are the turns of one case."""
    joined = []
    for name, group in itertools.groupby(rows, key=lambda row: row[1].get("name", row[0])):
        (place, first), *others = group
        if not others:
            joined.append((place, first))
            continue
        whole = {key: value for key, value in first.items() if key not in ("input", "expect", "new_thread")}
        turns = []
        for at, row in ((place, first), *others):
            if other := [key for key in row if key not in cases.TURN_KEYS and row[key] != whole.get(key)]:
                raise ConfigError(f"{at}: {other[0]} belongs in the first row of the case {name!r}.")
            turns.append({key: value for key, value in row.items() if key in cases.TURN_KEYS})
        joined.append((place, whole | {"turns": turns}))
    return joined
