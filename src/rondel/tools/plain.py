"""Any value as plain JSON data, with its rows and labels, and within a bound."""

import contextlib
import dataclasses
import datetime
import enum
import inspect
import json
import math
import sys
from collections import UserList, UserString, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sized
from ipaddress import IPv4Network, IPv6Network
from types import NoneType, SimpleNamespace
from typing import Any, TypeVar

from pydantic import BaseModel, RootModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from rondel.common import limits
from rondel.core.files import File
from rondel.tools.tables import (
    Pairs,
    hidden_fields,
    is_a,
    is_only_rows,
    is_public,
    model_fields,
    public,
    record_of,
    rows_of_queryset,
    table_of,
)

T = TypeVar("T")

_DATA = (str, int, float, bool, NoneType, list, dict)


class NoPlainForm(Exception):
    """Its message names a type, and never holds a value."""


class Flattener:
    """For one value. Once it has had enough, or `wanted` turns false, it reads no more and sets `cut`."""

    def __init__(self, wanted: Callable[[], bool]) -> None:
        self.cut = False
        self.files: list[File] = []  # Those that it has met.
        self._wanted = wanted
        self._values = self._chars = 0
        self._enclosing: list[int] = []

    def plain(self, value: Any) -> Any:
        self._values += 1
        if isinstance(value, enum.Enum):
            if isinstance(value.value, str):
                return value.value
            return {"name": value.name, "value": self.plain(value.value)}
        if isinstance(value, str):
            self._chars += len(value)
            return value
        if value is None or isinstance(value, int):
            return value
        if isinstance(value, float):
            return value if math.isfinite(value) else None if math.isnan(value) else json.dumps(value)
        if id(value) in self._enclosing:
            return f"<the enclosing {type(value).__name__}>"
        if len(self._enclosing) > limits.JSON_DEPTH:
            raise NoPlainForm(f"it is nested more than {limits.JSON_DEPTH} levels deep")
        self._enclosing.append(id(value))
        try:
            return self._compound(value)
        finally:
            self._enclosing.pop()

    def _compound(self, value: Any) -> Any:
        if type(value) in (list, tuple):
            return self._list(value)
        if isinstance(value, Mapping):
            return self._object(value.items())
        if isinstance(value, File):
            self.files.append(value)
        if (single := _single(value)) is not value:
            return self.plain(single)
        if isinstance(value, BaseModel):
            return self._model(value)
        if table := table_of(value):
            columns = self._list(table.columns)
            rows = [self._row(row) for row in self._until_full(table.rows)]
            return {"columns": columns, "rows": rows}
        if (fields := record_of(value)) is not None:
            return self._object(fields)
        if is_a(value, "django.db.models", "QuerySet"):
            return self._list(rows_of_queryset(value))
        return self._undeclared(value)

    def _model(self, model: BaseModel) -> Any:
        record_of(model)  # Reading the fields of a model that is also a database row refreshes them.
        try:
            dumped = to_jsonable_python(model, fallback=self.plain)
        except ValueError as error:
            # Pydantic cannot write cycles or binary data. Any other failure may be of a masking serializer.
            if not isinstance(error, UnicodeDecodeError) and "Circular reference" not in str(error):
                raise
            fields = type(model).model_fields
            return self._object(public(model, [name for name in fields if not fields[name].exclude]))
        return self.plain(_relabelled(dumped, model))

    def _undeclared(self, value: Any) -> Any:
        cls = type(value)
        is_code = inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value)
        if is_code or (hasattr(cls, "read") and not _writes(cls, "__str__")):
            raise _nothing_in(cls)
        if hasattr(cls, "tolist") and not is_a(value, "numpy", "ndarray"):
            return self.plain(value.tolist())
        if isinstance(value, set | frozenset):  # Sorted, so that every process gives the same text.
            return sorted(self._list(value), key=lambda one: (0, one) if type(one) is int else (1, str(one)))
        if isinstance(value, Iterator | MappingView | UserList | range) or is_only_rows(value):
            return self._list(value)
        # An author's own text may hide a password or show a property, so attributes never take its place.
        has_text = _writes(cls, "__str__") or _writes(cls, "__repr__")
        if hasattr(cls, "to_dict") and (isinstance(value, Sized) or not has_text):
            return self.plain(value.to_dict())
        if isinstance(value, Iterable) and not has_text:
            return self._page(value)
        if isinstance(value, Iterable) and isinstance(value, Sized) and not hasattr(cls, "keys"):
            return {"text": self.plain(str(value)), "items": self._list(value)}
        with contextlib.suppress(PydanticSerializationError):
            return to_jsonable_python(value)
        is_bare = isinstance(value, SimpleNamespace) or " at 0x" in str(value)
        if has_text or not is_bare:
            return self.plain(str(value))
        if fields := public(value, _attribute_names(value)):
            return self._object(fields)
        raise _nothing_in(cls)

    def _page(self, page: Iterable[Any]) -> Any:
        """Its items, and the data beside them, such as a total. The client that fetched it is no data."""
        fields = self._object(pair for pair in public(page, _attribute_names(page)) if type(pair[1]) in _DATA)
        items = self._list(page)
        if not fields or items in fields.values():
            return fields or items
        return fields | {"items (2)" if "items" in fields else "items": items}

    def _row(self, row: Iterable[Any]) -> list[Any]:
        self._values += 1
        return [self.plain(cell) for cell in (row.values() if isinstance(row, Mapping) else row)]

    def _list(self, items: Iterable[Any]) -> list[Any]:
        return [self.plain(item) for item in self._until_full(items)]

    def _object(self, pairs: Pairs) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in self._until_full(pairs):
            name = label = self._label(key)
            repeat = 1
            while label in found:  # The keys 1 and "1" are two, and so are a join's two columns named id.
                repeat += 1
                label = f"{name} ({repeat})"
            found[label] = self.plain(value)
        return found

    def _label(self, key: Any) -> str:
        if isinstance(key, enum.Enum) and not isinstance(key.value, str):
            return str(key.name)
        label = self.plain(key)
        return label if isinstance(label, str) else json.dumps(label, ensure_ascii=False)

    def _until_full(self, items: Iterable[T]) -> Iterator[T]:
        for item in items:
            if self._values > limits.RESULT_VALUES or self._chars > limits.RESULT_CHARS or not self._wanted():
                self.cut = True
                return
            yield item


def _nothing_in(cls: type) -> NoPlainForm:
    return NoPlainForm(f"a {cls.__module__}.{cls.__qualname__} has no rows, fields or text to show")


def _writes(cls: type, method: str) -> bool:
    """Whether an author wrote the method, unlike that of a built-in container or of `object`."""
    return inspect.isfunction(getattr(cls, method))


def _single(value: Any) -> Any:
    """A simpler form of a value that stands for one thing. Any other value comes back as it is."""
    if isinstance(value, File):
        return f"<{value.media_type}, {len(value.data):,} bytes>"
    if isinstance(value, bytes | bytearray | memoryview):
        try:
            return bytes(value).decode()
        except UnicodeDecodeError:
            return f"<{len(value):,} bytes of binary data>"
    if is_a(value, "pandas.api.typing", "NAType", "NaTType") or is_a(
        value, "numpy.ma.core", "MaskedConstant"
    ):
        return None
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return to_jsonable_python(value)
    if isinstance(value, UserString | IPv4Network | IPv6Network):  # They can be iterated, but are no lists.
        return str(value)
    if isinstance(value, BaseException):
        return f"{type(value).__name__}: {value}"
    if is_a(value, "pyarrow", "Scalar"):
        return value.as_py()
    return _from_numpy(value) if is_a(value, "numpy", "generic", "ndarray") else value


def _from_numpy(value: Any) -> Any:
    numpy = sys.modules["numpy"]
    if isinstance(value, numpy.matrix):  # Each row of a matrix is a matrix again.
        return numpy.asarray(value)
    if isinstance(value, numpy.ndarray):
        return value if value.ndim else value[()]
    if isinstance(value, numpy.datetime64 | numpy.timedelta64):  # A time's `item` may be a bare number.
        return None if numpy.isnat(value) else str(value)
    if isinstance(value, numpy.floating):  # As text, a 32-bit 0.1 stays 0.1.
        return float(str(value))
    return value if value.dtype.names else value.item()


def _attribute_names(value: object) -> list[str]:
    slots = (name for name, one in inspect.getmembers_static(type(value)) if inspect.ismemberdescriptor(one))
    return [*getattr(value, "__dict__", ()), *(name for name in slots if hasattr(value, name))]


def _relabelled(dumped: Any, source: Any) -> Any:
    """Mends pydantic's JSON, in which a named tuple has no names, and private and hidden fields are shown."""
    if isinstance(source, RootModel):
        return _relabelled(dumped, source.root)
    is_collection = isinstance(source, list | tuple | set | frozenset | deque)
    if isinstance(dumped, list) and is_collection and len(dumped) == len(source):
        items = list(map(_relabelled, dumped, source))
        return dict(zip(source._fields, items, strict=True)) if hasattr(source, "_fields") else items
    if not isinstance(dumped, dict):
        return dumped
    if isinstance(source, Mapping):
        # A key that was no text has become one, so only its place tells which it was.
        by_place = dict(zip(dumped, source.values(), strict=False))
        return {
            key: _relabelled(one, source[key] if key in source else by_place.get(key))
            for key, one in dumped.items()
        }
    aliases, hidden, fields = _names_by_alias(source), hidden_fields(source), {}
    for label, value in dumped.items():
        name = aliases.get(label) or str(label)
        if name not in hidden and (is_public(label) or not dataclasses.is_dataclass(source)):
            part = getattr(source, name, None) if isinstance(value, dict | list) else None
            fields[label] = _relabelled(value, part)
    return fields


def _names_by_alias(source: Any) -> dict[str, str]:
    fields = (
        model_fields(source) if isinstance(source, BaseModel) else getattr(source, "__pydantic_fields__", {})
    )
    return {
        getattr(one, "serialization_alias", None) or one.alias or name: name for name, one in fields.items()
    }
