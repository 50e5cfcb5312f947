"""The rows and labels of other libraries' tables and records. None of those libraries is imported."""

import dataclasses
import inspect
import sqlite3
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from rondel.common import limits

_BATCH_ROWS = 2000

Pairs = Iterable[tuple[Any, Any]]


class Table(NamedTuple):
    columns: Sequence[Any]
    rows: Iterable[Iterable[Any]]


def is_a(value: object, module: str, *names: str) -> bool:
    """A library that the program has not imported cannot have made the value."""
    loaded = sys.modules.get(module)
    return loaded is not None and isinstance(value, tuple(getattr(loaded, name, ()) for name in names))


def table_of(value: Any) -> Table | None:
    """Rows are read only as they are asked for."""
    if isinstance(value, Table):
        return value
    if is_a(value, "pandas", "DataFrame"):
        return _with_index(value.index, list(value.columns), value.itertuples(index=False, name=None))
    if is_a(value, "pandas", "Series"):
        return _with_index(value.index, ["value" if value.name is None else value.name], zip(value))
    if is_a(value, "polars", "LazyFrame"):
        return table_of(value.head(limits.RESULT_VALUES).collect())
    if is_a(value, "polars", "DataFrame"):
        return Table(value.columns, value.iter_rows())
    if is_a(value, "polars", "Series") and value.name:
        return Table([value.name], zip(value))
    if is_a(value, "pyarrow", "Table", "RecordBatch"):
        return Table(value.column_names, zip(*value.columns, strict=True))
    if is_a(value, "numpy", "ndarray") and value.dtype.names and value.ndim == 1:
        return Table(value.dtype.names, value)
    if is_a(value, "sqlalchemy.engine", "Result") and getattr(value, "returns_rows", True):
        return Table(list(value.keys()), value)
    if _is_cursor(value) and value.description:
        return Table([column[0] for column in value.description], iter(value.fetchone, None))
    return None


def is_only_rows(value: Any) -> bool:
    """Its own text is a shortened printout, or SQL."""
    kinds = [("numpy", "ndarray"), ("polars", "Series"), ("sqlalchemy.orm", "Query")]
    return any(is_a(value, *kind) for kind in kinds)


def _with_index(index: Any, columns: list[Any], rows: Iterable[Iterable[Any]]) -> Table:
    if is_a(index, "pandas", "RangeIndex") and (index.name, index.start, index.step) == (None, 0, 1):
        return Table(columns, rows)  # The index only numbers the rows.
    names = ["index" if name is None else name for name in index.names]
    labels = index if is_a(index, "pandas", "MultiIndex") else zip(index)
    return Table([*names, *columns], ((*label, *row) for label, row in zip(labels, rows, strict=False)))


def _is_cursor(value: Any) -> bool:
    """Of any driver that follows Python's database API."""
    return hasattr(type(value), "fetchone") and hasattr(value, "description")


def record_of(value: Any) -> Pairs | None:
    """The fields of a value whose type declares them."""
    cls = type(value)
    if isinstance(value, sqlite3.Row):
        return zip(value.keys(), value, strict=True)
    if (isinstance(value, tuple) and hasattr(cls, "_fields")) or is_a(value, "sqlalchemy.engine", "Row"):
        return zip(value._fields, value, strict=True)
    if is_a(value, "numpy", "void") and value.dtype.names:
        return ((name, value[name]) for name in value.dtype.names)
    if _is_cursor(value) or is_a(value, "sqlalchemy.engine", "CursorResult"):
        return [("rowcount", value.rowcount)]  # Its statement gives no rows.
    if hasattr(cls, "__mapper__"):
        return public(value, _mapped_names(value))
    if is_a(value, "django.db.models", "Model"):
        related = value._state.fields_cache | getattr(value, "_prefetched_objects_cache", {})
        return [*public(value, list(vars(value))), *related.items()]
    if dataclasses.is_dataclass(cls):
        return public(value, [field.name for field in dataclasses.fields(cls)])
    if hasattr(cls, "__attrs_attrs__") and not _has_own_repr(cls):
        shown = {field.name: field.repr for field in cls.__attrs_attrs__ if field.repr}
        return [
            (name, one if shown[name] is True else shown[name](one)) for name, one in public(value, shown)
        ]
    return None


def _has_own_repr(cls: type) -> bool:
    """The `__repr__` that attrs generates comes from no file."""
    return inspect.isfunction(cls.__repr__) and not cls.__repr__.__code__.co_filename.startswith("<attrs")


def _mapped_names(value: Any) -> list[str]:
    """A relation or a deferred column counts only once loaded, or one row could pull in a whole database."""
    mapper, loaded = type(value).__mapper__, vars(value)
    columns = [column.key for column in mapper.column_attrs if not column.deferred or column.key in loaded]
    return columns + [relation.key for relation in mapper.relationships if relation.key in loaded]


def public(value: object, names: Iterable[str]) -> Pairs:
    hidden = hidden_fields(value)
    return [(name, getattr(value, name)) for name in names if is_public(name) and name not in hidden]


def hidden_fields(value: object) -> set[str]:
    """Those declared with `repr=False`, which is how authors keep a password out of what is printed."""
    if isinstance(value, BaseModel):
        return {name for name, field in model_fields(value).items() if not field.repr}
    if dataclasses.is_dataclass(value):
        return {field.name for field in dataclasses.fields(value) if not field.repr}
    return set()


def model_fields(model: BaseModel) -> dict[str, Any]:
    return {**type(model).model_fields, **type(model).model_computed_fields}


def is_public(name: str) -> bool:
    return name == "_id" or not name.startswith("_")  # Document stores call their key so.


def rows_of_queryset(queryset: Any) -> Iterator[Any]:
    """Django's own iteration loads every row at once, and its `values_list` drops the labels."""
    rows = queryset.iterator(_BATCH_ROWS) if queryset._result_cache is None else queryset
    query = queryset.query
    names = queryset._fields or [*query.extra_select, *query.values_select, *query.annotation_select]
    for row in rows:
        yield dict(zip(names, row, strict=True)) if type(row) is tuple and len(row) == len(names) else row
