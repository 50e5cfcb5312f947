"""Parts of queries whose conditions depend on the caller."""

from collections.abc import Mapping, Sequence
from typing import Any

from rondel.store.transaction import Transaction, escape, marks

Conditions = dict[str, Sequence[Any]]  # Each is SQL, with its values.


def equal(columns: Mapping[str, str | None]) -> Conditions:
    """None matches everything."""
    return {f"{column} = ?": [escape(value)] for column, value in columns.items() if value is not None}


def one_of(column: str, values: Sequence[Any] | None) -> Conditions:
    """None matches everything, and an empty list nothing. The values are not escaped."""
    return {} if values is None else {f"{column} IN ({marks(values) or 'NULL'})": values}


def below(column: str, value: str | None) -> Conditions:
    """For the page that follows a cursor. None is the first page."""
    return {} if value is None else {f"{column} < ?": [escape(value)]}


def joined(conditions: Conditions) -> tuple[str, list[Any]]:
    return " AND ".join(conditions) or "TRUE", [value for values in conditions.values() for value in values]


def distinct(tx: Transaction, table: str, column: str, conditions: Conditions) -> list[str]:
    """The values of a column of text. It hops from each to the next in an index, and reads no other row."""
    where, values = joined(conditions)
    first = f"(SELECT {column} FROM {table} WHERE {where} AND {column} > {{}} ORDER BY {column} LIMIT 1)"
    rows = tx.execute(
        f"SELECT name FROM (WITH RECURSIVE hops (name) AS (SELECT {first.format('?')} UNION ALL "
        f"SELECT {first.format('hops.name')} FROM hops WHERE name IS NOT NULL) SELECT name FROM hops"
        ") AS seen WHERE name IS NOT NULL",
        (*values, "", *values),
    )
    return [name for (name,) in rows]
