"""The inputs of a batch, and the names by which a second go knows them."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import pydantic_core

from rondel.common.errors import ConfigError
from rondel.core.files import File
from rondel.reading import read_file
from rondel.settings.workflow import as_text


class Item(NamedTuple):
    text: str = ""
    file: File | Path | None = None
    context: Mapping[str, Any] | None = None
    source: str = ""  # Where it is in the batch's file or folder.
    problem: str = ""  # Why it can become no run.


def item_of(value: object, source: str = "") -> Item:
    """A table with an `input` gives that, with the rest as its context. Other data is given as JSON."""
    if isinstance(value, Item):
        return value
    if isinstance(value, File | Path):
        return Item(value.name or "unnamed", value, source=source)
    try:
        if isinstance(value, Mapping) and "input" in value:
            rest = {name: one for name, one in value.items() if name != "input"}
            return Item(_as_text(value["input"]), None, pydantic_core.to_jsonable_python(rest), source)
        return Item(_as_text(value), source=source)
    except (ConfigError, ValueError) as error:
        return Item(source=source, problem=str(error))


def _as_text(value: object) -> str:
    return "" if value is None else as_text(value)


def loaded(item: Item) -> Item:
    """With its file read. It blocks."""
    try:
        return (
            item._replace(file=read_file(item.file, untrusted=True)) if isinstance(item.file, Path) else item
        )
    except ConfigError as error:
        return item._replace(file=None, problem=str(error))


class Keys:
    """An input is known by what it holds, so that no edit or sorting of the others repeats it."""

    def __init__(self, batch: str) -> None:
        self._batch = batch
        self._seen: Counter[bytes] = Counter()

    def of(self, item: Item) -> str:
        """Equal inputs are numbered, since two equal payments are two payments. It blocks."""
        if isinstance(item.file, File):
            held = item.file.data
        else:
            held = json.dumps([item.text, item.context or {}], sort_keys=True).encode()
        content = hashlib.sha256(held).digest()[:16]
        self._seen[content] += 1
        return f"{self._batch} {content.hex()} {self._seen[content]}"
