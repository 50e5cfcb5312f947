"""Reads the items for `memory.add` from JSON, JSON Lines or CSV, as people save them."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rondel import reading
from rondel.common import checks, limits
from rondel.common.errors import ConfigError
from rondel.memory import card, items
from rondel.memory.adding import dates
from rondel.reading.rows import under_header
from rondel.reading.values import every_value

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
_EXPORTED = frozenset({"kind", "runs", "attribute", "preference", "replaced_by", "sentence"})
_HEAD = frozenset({"items", "user", "tenant", "profile", "fixed_keys"})
_IS_JSON = {".json": True, ".jsonl": True, ".ndjson": True, ".csv": False, ".tsv": False}
_Record = tuple[str, Any]  # A record's place in the file, and its value.


class Imported(NamedTuple):
    items: Sequence[Mapping[str, Any]]
    notes: list[str]  # What was left out.
    profile: dict[str, str]  # The keys of an export's profile that the application had set.
    on_card: dict[int, card.Place]  # By their index, the items of an export that are on the card.


def read(path: Path, *, date_order: str | None = None) -> Imported:
    """Raises for the first bad row, and names it. Blocks."""
    if date_order is not None:
        checks.choice("--date-order", date_order, dates.ORDERS)
    text = reading.unfenced(reading.read_text(path, limits.IMPORT_BYTES))
    is_json = _IS_JSON.get(path.suffix.lower(), text.lstrip().startswith(("[", "{")))
    ignored: set[str] = set()
    head: dict[str, Any] = {}
    records = list(_json(str(path), text, head)) if is_json else _csv(str(path), text)
    profile, fixed = _profile(str(path), head)
    ignored.update(key for key, value in head.items() if value and key not in _HEAD)
    found = [(label, _fields(label, record, ignored)) for label, record in records]
    if not (found or profile):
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
    exported = dict(records) if "profile" in head else {}
    places = [_place(exported.get(label), profile, fixed) for label, _ in current]
    learned = {one.attribute for one in places if one.value}
    return Imported(
        [fields for _, fields in current],
        notes,
        {key: value for key, value in profile.items() if key not in learned},
        {index: one for index, one in enumerate(places) if any(one)},
    )


def _profile(name: str, head: dict[str, Any]) -> tuple[dict[str, str], list[str]]:
    """An export's profile, and those of its keys that are known to be the application's."""
    given = card.checked(f"{name}: profile", head.get("profile") or {})
    fixed = checks.texts(f"{name}: fixed_keys", head.get("fixed_keys", []))
    return {key: value for key, value in given.items() if value is not None}, fixed


def _place(record: Any, profile: dict[str, str], fixed: list[str]) -> card.Place:
    if not isinstance(record, dict) or record.get("kind") != "fact":
        return card.Place()
    key = card.attribute(record["attribute"]) if isinstance(record.get("attribute"), str) else ""
    value = None if key in fixed or key == "segment" else profile.get(key)
    return card.Place(key or None, value, record.get("preference") is True)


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


def _json(name: str, text: str, head: dict[str, Any]) -> Iterator[_Record]:
    """Fills `head` with what an export holds beside its items."""
    for label, value in every_value(name, text):
        owner = {}
        if isinstance(value, dict) and isinstance(value.get("items"), list):
            head.update(value)
            owner, value = {"user": value.get("user")}, value["items"]
        if not isinstance(value, list):
            yield label, value
            continue
        for number, one in enumerate(value, 1):
            yield f"{label}, item {number}", owner | one if isinstance(one, dict) else one


def _csv(name: str, text: str) -> list[_Record]:
    header, rows = under_header(name, text, _NAMES["text"], card.attribute)
    # With every column, so that a blank cell is not made up for from one with a lesser name.
    return [(place, dict.fromkeys(header) | cells) for place, cells in rows]
