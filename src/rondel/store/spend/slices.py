"""Lets calls under a cap on a whole tenant or agent go side by side on PostgreSQL, with no row in common.

Half of what the cap has left is cut into slices, each a row. A transaction takes a call's worst case from a
slice that no other has locked, and another puts the cost and the change into one. Neither alters this sum:

    the total + each slice's `spent` and `unused` + the reservations

A slice is drawn on only while that sum is within the cap, and only a transaction that has locked the total
cuts new ones. So the ceiling is exact. A worker holds a slice for one transaction, so none is left with a
worker that is idle or dead. Nobody ever waits for a slice.
"""

from collections.abc import Sequence
from typing import Any

from rondel.store.transaction import Transaction

_FEWEST, _MOST = 2, 64

_IS = """(day, tenant, "user", agent) = (?, ?, ?, ?)"""
SETTLED = (
    f"SELECT pico + (SELECT coalesce(sum(spent), 0) FROM spend_slices WHERE {_IS}) "
    f"FROM spend_totals WHERE {_IS}"
)
_UNUSED = f"SELECT coalesce(sum(unused), 0) FROM spend_slices WHERE {_IS}"
_UNLOCKED = f"SELECT n FROM spend_slices WHERE {_IS} {{}} FOR UPDATE SKIP LOCKED"

Key = Sequence[Any]  # Of a row of `spend_totals`.
Query = tuple[str, Sequence[Any]]


def take(tx: Transaction, key: Key, cap: int, reserved: Query, pico: int) -> bool:
    """Makes room for `pico`, which the caller then reserves or charges. `reserved` sums the reservations."""
    # In one statement, which sees a call either as reserved or as settled.
    promised = f"({SETTLED}) + ({_UNUSED}) + ({reserved[0]})", (*key, *key, *key, *reserved[1])
    if _draw(tx, key, cap, promised, pico):
        return True
    tx.lock(f"SELECT 1 FROM spend_totals WHERE {_IS}", key)
    # Whoever had the total locked may have cut new slices.
    return _draw(tx, key, cap, promised, pico) or _cut_anew(tx, key, cap, promised, pico)


def _draw(tx: Transaction, key: Key, cap: int, promised: Query, pico: int) -> bool:
    fullest = _UNLOCKED.format(f"AND unused >= ? AND {promised[0]} <= ? ORDER BY unused DESC LIMIT 1")
    sql = f"UPDATE spend_slices SET unused = unused - ? WHERE n = ({fullest}) RETURNING 1"
    return bool(tx.execute(sql, (pico, *key, pico, *promised[1], cap)))


def _cut_anew(tx: Transaction, key: Key, cap: int, promised: Query, pico: int) -> bool:
    """Takes back every slice that is not in use. There are then more, if some were."""
    sql = f"DELETE FROM spend_slices WHERE n = ANY(ARRAY({_UNLOCKED.format('')})) RETURNING spent"
    taken_back = [spent for (spent,) in tx.execute(sql, key)]
    if any(taken_back):
        tx.execute(f"UPDATE spend_totals SET pico = pico + ? WHERE {_IS}", (sum(taken_back), *key))
    [(used, busy)] = tx.execute(
        f"SELECT {promised[0]}, (SELECT count(*) FROM spend_slices WHERE {_IS})", (*promised[1], *key)
    )
    if (spare := cap - used - pico) < 0:
        return False
    count = min(max(_FEWEST, len(taken_back) + busy), _MOST - busy, spare // 2 // pico)
    tx.execute_many(
        """INSERT INTO spend_slices (day, tenant, "user", agent, spent, unused) VALUES (?, ?, ?, ?, 0, ?)""",
        [(*key, min(spare // 2 // count, 2**60)) for _ in range(count)],
    )
    return True


def add(tx: Transaction, key: Key, spent: int, change: int) -> None:
    """Counts what a call cost, and gives back the `change` from its worst case."""
    emptiest = _UNLOCKED.format("ORDER BY unused LIMIT 1")
    tx.execute_many(  # Unlike `execute`, this waits for no answer.
        "WITH added AS (UPDATE spend_slices SET spent = spent + ?, unused = unused + ? "
        f"WHERE n = ({emptiest}) RETURNING 1) "
        f"UPDATE spend_totals SET pico = pico + ? WHERE {_IS} AND NOT EXISTS (SELECT 1 FROM added)",
        [(spent, change, *key, spent, *key)],
    )


def drop_old(tx: Transaction, key: Key) -> None:
    """Those from before the period before this one. Their totals go too, since they are not whole alone."""
    period, *owner = key
    old = (1, period - 2) if period > 0 else (period + 32, -1)
    tx.execute_many(
        "WITH dropped AS (DELETE FROM spend_slices "
        """WHERE (tenant, "user", agent) = (?, ?, ?) AND day BETWEEN ? AND ? RETURNING day) """
        """DELETE FROM spend_totals WHERE (tenant, "user", agent) = (?, ?, ?) """
        "AND day = ANY(ARRAY(SELECT day FROM dropped))",
        [(*owner, *old, *owner)],
    )
