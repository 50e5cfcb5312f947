"""Reads the items for `memory.add` from JSON, JSON Lines or CSV, as people save them."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rondel import reading
from rondel.core import checks, jsontext, limits
from rondel.core.errors import ConfigError
from rondel.memory import card, dates, items

# The names that a field may have, best first.
_NAMES = {
    "text": ("text", "memory", "fact", "content", "message"),
    "id": ("id",),
    "at": ("at", "timestamp", "created_at", "datetime", "date", "time"),
    "speaker": ("speaker",),
    "thread": ("thread", "thread_id"),
    "user": ("user", "user_id"),
    "current": ("current",),
}
# The rest of what `memory.export` writes.
_EXPORTED = frozenset({"kind", "runs", "attribute", "preference", "replaced_by"})
_IS_JSON = {".json": True, ".jsonl": True, ".ndjson": True, ".csv": False, ".tsv": False}
_FENCE = re.compile(r"\s*```\w*\n")
_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"
_LINES_ABOVE_HEADER = 30

_Record = tuple[str, Any]  # Where it is, and what it holds.


class Imported(NamedTuple):
    items: list[dict[str, Any]]
    notes: list[str]  # What was left out.


def read(path: Path, *, date_order: str | None = None) -> Imported:
    """Raises for the first bad row, and names it. Blocks."""
    if date_order is not None:
        checks.choice("--date-order", date_order, dates.ORDERS)
    text = reading.read_text(path, limits.IMPORT_BYTES)
    if (fence := _FENCE.match(text)) and text.rstrip().endswith("\n```"):
        # Pasted from a chat. The lines keep their numbers.
        text = "\n" * fence[0].count("\n") + text.rstrip()[fence.end() : -3]
    is_json = _IS_JSON.get(path.suffix.lower(), text.lstrip().startswith(("[", "{")))
    ignored: set[str] = set()
    records = _json(str(path), text, ignored) if is_json else _csv(str(path), text)
    found = [(label, _fields(label, record, ignored)) for label, record in records]
    if not found:
        raise ConfigError(f"{path} holds no memories.")
    if len(users := {str(fields.pop("user")) for _, fields in found if "user" in fields}) > 1:
        raise ConfigError(f"{path} holds the memories of {len(users)} users. Import one person's at a time.")

    current = [
        (label, fields) for label, fields in found if str(fields.pop("current", "")).lower() != "false"
    ]
    order = date_order or dates.order_of([str(fields["at"]) for _, fields in current if "at" in fields])
    texts: dict[str, str] = {}
    for label, fields in current:
        if "at" in fields:
            fields["at"] = dates.read(label, " ".join(str(fields["at"]).split()), order)
        item = items.given(label, fields)
        if item.id and texts.setdefault(item.id, item.text) != item.text:
            raise ConfigError(f"{label}: the id {item.id!r} is used twice. Give each row its own, or none.")
    notes = [f"Not imported: {', '.join(sorted(ignored))}."] if ignored else []
    if history := len(found) - len(current):
        notes.append(f"Not imported: {history} that had been replaced.")
    return Imported([fields for _, fields in current], notes)


def _fields(label: str, record: Any, ignored: set[str]) -> dict[str, Any]:
    if isinstance(record, str):
        return {"text": record}
    if not isinstance(record, dict):
        raise ConfigError(f'{label} must be like {{"text": "Loves hiking."}}, not {type(record).__name__}.')
    values = {card.attribute(key): value for key, value in record.items()}
    fields = {}
    for field, names in _NAMES.items():
        value = values.pop(next((name for name in names if name in values), names[0]), None)
        if (value := value.strip() if isinstance(value, str) else value) not in (None, ""):
            fields[field] = value
    ignored.update(name for name, value in values.items() if value and name not in _EXPORTED)
    return fields


def _json(name: str, text: str, ignored: set[str]) -> Iterator[_Record]:
    lines = [(number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    try:
        values = [(name, jsontext.parse(text))] if lines else []
    except ValueError as error:
        # More after one whole value means JSON Lines.
        if not isinstance(error, json.JSONDecodeError) or error.msg != "Extra data":
            raise _not_json(name, 1, error) from None
        values = []
        for number, line in lines:
            try:
                values.append((f"{name}, line {number}", jsontext.parse(line)))
            except ValueError as error:
                raise _not_json(name, number, error) from None
    for label, value in values:
        owner = {}
        if isinstance(value, dict) and isinstance(value.get("items"), list):
            ignored.update(key for key in value if key not in ("items", "user", "tenant") and value[key])
            owner, value = {"user": value.get("user")}, value["items"]
        if not isinstance(value, list):
            yield label, value
            continue
        for number, one in enumerate(value, 1):
            yield f"{label}, item {number}", owner | one if isinstance(one, dict) else one


def _not_json(name: str, line: int, error: ValueError) -> ConfigError:
    if isinstance(error, json.JSONDecodeError):
        return ConfigError(f"{name}, line {line + error.lineno - 1} is not JSON: {error.msg}.")
    return ConfigError(f"{name}, line {line} is not JSON: {error}.")


def _csv(name: str, text: str) -> Iterator[_Record]:
    if not text.strip():
        return
    lines = io.StringIO(text)
    above, delimiter, header = _header(name, lines)
    if twice := next((one for one in header if one and header.count(one) > 1), None):
        raise ConfigError(f"{name}, line {above}: there are two columns named {twice!r}. Rename one.")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        label = f"{name}, line {above + reader.line_num + 1}"
        try:
            cells = next(reader, None)
        except csv.Error as error:
            raise ConfigError(
                f"{label} cannot be read as CSV ({error}). Check its quotation marks."
            ) from None
        if cells is None:
            return
        if not "".join(cells).strip() or _named(cells) == header:
            continue
        if "".join(cells[len(header) :]).strip():
            raise ConfigError(
                f"{label} has {len(cells)} cells under {len(header)} headings. "
                f"Put quotation marks round text that holds {delimiter!r}."
            )
        yield label, dict(itertools.zip_longest(header, cells[: len(header)]))


def _header(name: str, lines: Iterable[str]) -> tuple[int, str, list[str]]:
    """Reads up to the header, past any title. Gives its line number, the delimiter and the headings."""
    for number, line in enumerate(itertools.islice(lines, _LINES_ABOVE_HEADER), 1):
        # Under a lone heading, a comma is part of the text.
        for delimiter in (_NO_DELIMITER, *_DELIMITERS):
            header = _named(next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []))
            lone = delimiter == _NO_DELIMITER
            if set(header) & set(_NAMES["text"]) and not (lone and set(line) & set(_DELIMITERS)):
                return number, delimiter, header
    raise ConfigError(
        f"{name} has no column named 'text'. A CSV file needs a header row with text, and may also have "
        "id, at, speaker and thread."
    )


def _named(cells: list[str]) -> list[str]:
    return [card.attribute(cell) for cell in cells]
