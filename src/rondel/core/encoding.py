"""How an entry is stored: its structure in `data`, and all its text in `body`, which erasure can blank."""

import dataclasses
import functools
import types
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from rondel.core import entries
from rondel.core.calls.messages import Part, parts_from_json, parts_to_json
from rondel.core.calls.terms import Terms
from rondel.core.costs.bill import Bill
from rondel.core.costs.budget import Budget
from rondel.core.costs.money import Tokens, usd_to_json
from rondel.core.costs.usage import Usage
from rondel.core.entries import Entry, Fork, Json, RetryOf, StoredAs, Unknown


class Stored(NamedTuple):
    seq: int
    type: str
    at: float
    data: Json
    body: Json | None


# For each type that is not JSON already: how it is written, and how it is read.
_CODECS: dict[Any, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    Bill: (Bill.to_json, Bill.from_json),
    Budget: (Budget.to_json, lambda stored: Budget(**stored)),
    Decimal: (usd_to_json, Decimal),
    Fork: (lambda fork: {k: v for k, v in fork._asdict().items() if v}, lambda stored: Fork(**stored)),
    RetryOf: (RetryOf._asdict, lambda stored: RetryOf(**stored)),
    Terms: (Terms.to_json, lambda stored: Terms(**stored)),
    Tokens: (lambda tokens: list(tokens if any(tokens[2:]) else tokens[:2]), lambda stored: Tokens(*stored)),
    Usage: (Usage.to_json, Usage.from_json),
    range: (lambda turns: [turns.start, turns.stop], lambda stored: range(*stored)),
    tuple[Part, ...]: (parts_to_json, parts_from_json),
}
_KINDS: dict[str, type[Entry]] = {kind.type: kind for kind in get_args(Entry)}


class _Field(NamedTuple):
    name: str
    key: str
    in_body: bool
    required: bool
    optional: bool  # It may be None, so an empty value is not the same as none.
    blank: Callable[[], Any]  # What required text is once it has been erased.
    write: Callable[[Any], Any] | None
    read: Callable[[Any], Any] | None


@functools.cache
def _fields(name: str) -> list[_Field]:
    found = []
    for field in dataclasses.fields(_KINDS[name]):
        if field.name in ("seq", "at", "erased"):
            continue
        hint, *notes = get_args(field.type) if get_origin(field.type) is Annotated else (field.type,)
        choices = get_args(hint) if get_origin(hint) in (Union, types.UnionType) else (hint,)
        key = next((note.key for note in notes if isinstance(note, StoredAs)), field.name)
        required = field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING
        optional = type(None) in choices or hint is Any
        blank: Any = type(None) if optional else get_origin(hint) or hint
        codec = _CODECS.get(choices[0], (None, None))
        found.append(_Field(field.name, key, entries.IN_BODY in notes, required, optional, blank, *codec))
    return found


def encode(entry: Entry) -> Stored:
    """A field that has a default is left out while it is empty."""
    data: Json = {}
    body: Json = {}
    for name, key, in_body, required, optional, _, write, _ in _fields(entry.type):
        value = getattr(entry, name)
        if required or (value is not None if optional else value):
            (body if in_body else data)[key] = write(value) if write and value is not None else value
    has_body = (body or entry.has_text) and not entry.erased
    return Stored(entry.seq, entry.type, entry.at, data, body if has_body else None)


def decode(seq: int, type: str, at: float, data: Json, body: Json | None) -> Entry:
    kind = _KINDS.get(type, Unknown)
    values: Json = {"seq": seq, "at": at, "erased": body is None and kind.has_text}
    for name, key, in_body, required, _, blank, _, read in _fields(kind.type):
        source = (body or {}) if in_body else data
        if key in source:
            value = source[key]
            values[name] = read(value) if read and value is not None else value
        elif in_body and required:
            values[name] = blank()
    return kind(**values)
