"""A person's memories, a page at a time. A page starts at a key, so the last costs what the first does."""

import math
from typing import Any

from rondel.common import heavy
from rondel.common.errors import ConfigError
from rondel.common.paged import Pages
from rondel.memory import rows
from rondel.memory.items import Item, Kind
from rondel.memory.rows import THEIRS, PersonKey
from rondel.store import conditions
from rondel.store.database import Database
from rondel.store.transaction import Transaction, marks

MOST_ITEMS = 500
_PAGE_BYTES = 1_000_000


def newest(
    tx: Transaction, who: PersonKey, kind: Kind | None, history: bool, limit: int, cursor: str | None
) -> tuple[list[Item], str | None]:
    """A page, which is short if its texts are long, and the cursor of the next."""
    tests: conditions.Conditions = {THEIRS: who, "at IS NOT NULL": ()}
    if kind:
        tests["kind = ?"] = (kind,)
    if not history:
        tests["replaced_at IS NULL"] = ()
    if cursor is not None:
        tests["(at, n) < (?, ?)"] = _key(cursor)
    items, last = _page(tx, who, tests, "at DESC, n DESC", limit)
    return items, last and f"{last[0]!r}_{last[1]}"


async def exported(db: Database, who: PersonKey, name: str) -> Pages:
    """Every item as JSON, history too, in the order of storing."""
    start: int | None = 0
    while start is not None:
        with heavy.under_way():
            items, start = await db.read(_as_stored, who, start)
        yield name, items


def _as_stored(tx: Transaction, who: PersonKey, start: int) -> tuple[list[dict[str, Any]], int | None]:
    items, last = _page(tx, who, {THEIRS: who, "n >= ?": (start,)}, "n", MOST_ITEMS)
    return [item.to_json() for item in items], last and last[1] + 1


def _page(
    tx: Transaction, who: PersonKey, tests: conditions.Conditions, order: str, limit: int
) -> tuple[list[Item], Any]:
    """The items, and the `at` and the `n` of the last, if any item follows it."""
    test, values = conditions.joined(tests)
    found = tx.execute(
        f"SELECT at, n, length(text) FROM memories WHERE {test} ORDER BY {order} LIMIT ?",
        (*values, limit + 1),
    )
    numbers: list[int] = []
    size = 0
    for _, n, length in found[:limit]:
        numbers.append(n)
        if (size := size + length) > _PAGE_BYTES:
            break
    items = rows.where(tx, who, f"AND n IN ({marks(numbers)}) ORDER BY {order}", *numbers) if numbers else []
    return items, found[len(numbers) - 1] if len(found) > len(numbers) else None


def _key(cursor: str) -> tuple[float, int]:
    at, _, n = cursor.partition("_")
    try:
        if math.isfinite(float(at)) and 0 <= int(n) < 2**31:
            return float(at), int(n)
    except ValueError:
        pass
    raise ConfigError("This is no cursor of a list of memories. Give the `next` of the page before.")
