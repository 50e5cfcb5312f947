"""Reads an eval file: YAML, JSON Lines or CSV."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rondel import reading
from rondel.common import checks, jsontext
from rondel.common.errors import ConfigError, nearest
from rondel.evaluation import cases, expect, yaml_text
from rondel.evaluation.cases import Record, Suite
from rondel.evaluation.values import within
from rondel.memory import card
from rondel.reading.rows import under_header
from rondel.reading.values import every_value

_YAML, _JSON, _CSV = (".yaml", ".yml"), (".jsonl", ".ndjson", ".json"), (".csv", ".tsv")
_COLUMNS = [key for key in (*cases.CASE_KEYS, *expect.KEYS) if key not in ("turns", "expect")]
_TABLES = ("profile", "context", "stand_ins", "fields")
_NAMES = ("status", "tools", "not_tools", "tool_order", "citations", "flags", "not_flags", "function")
_LISTS = ("memory", "contains", "contains_any", "not_contains", *_NAMES)
_STARTS_AS_JSON = re.compile(r'\{|\[\s*[]"{]')


def read(path: Path) -> Suite:
    """Blocks, and imports the functions that the file names."""
    if (suffix := path.suffix.lower()) not in (*_YAML, *_JSON, *_CSV):
        raise ConfigError(f"The name of {path} must end in .yaml, .jsonl, .json or .csv.")
    name, text = str(path), reading.unfenced(reading.read_text(path))
    if suffix in _CSV:
        return cases.suite(path, {}, _joined(_rows(name, text)))
    if suffix in _JSON:
        found = every_value(name, text)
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
    header, rows = under_header(name, text, ["input"], _heading)
    for heading in filter(None, header):
        key, dot, _ = heading.partition(".")
        if key not in (known := _TABLES if dot else _COLUMNS):
            raise ConfigError(f"{name} cannot have a column {heading!r}. {nearest(key, known)}")
    for place, cells in rows:
        with within(place):
            record = _record(cells)
        yield place, record


def _heading(cell: str) -> str:
    """`Not contains` is not_contains. After a dot comes a name of the user's own."""
    key, dot, own = cell.partition(".")
    return card.attribute(key) + dot + own.strip()


def _record(cells: dict[str, str]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for heading, cell in cells.items():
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
