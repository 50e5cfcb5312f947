"""Whose turn it is. A free slot goes to the waiting tenant that holds the fewest of this worker's.

Among one tenant's runs or jobs, it goes to the user who holds the fewest.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from rondel.store.transaction import Transaction, escape

# One claim looks at no more owners than this, and the next goes on from there.
_WINDOW = 64
_MOST_REMEMBERED = 10_000

Column = Literal["tenant", "person"]
Owner = Any  # A value of such a column, as it is stored.
_BEFORE_ALL: dict[Column, Owner] = {"tenant": "", "person": -1}


class Line(NamedTuple):
    """Rows that wait. Two indexes must start with the test's columns: then `OWNER, due_at`, and `due_at`."""

    table: str
    test: str
    values: Sequence[Any]


class Share(NamedTuple):
    """Up to `most` of one owner's due rows in one line."""

    line: str
    column: Column
    owner: Owner
    most: int

    def select(self, table: str, now: float) -> tuple[str, tuple[Any, ...]]:
        """The end of a query. As a range, so that no planner walks through other owners' rows."""
        pair = f"{table}.{self.column}, {table}.due_at"
        sql = f"{table}.{self.column} >= ? AND ({pair}) <= (?, ?) ORDER BY {pair}, {table}.n LIMIT ?"
        return sql, (self.owner, self.owner, now, self.most)


class Fairness:
    """One worker's memory of whom it has served. Losing it costs nothing but a turn."""

    def __init__(self, column: Column = "tenant") -> None:
        self._column: Column = column
        self._held: Counter[Owner] = Counter()
        self._served_at: dict[Owner, float] = {}
        self._after: dict[str, Owner] = {}

    def holding(self, owners: Iterable[str | int]) -> None:
        """The owner of each slot in use."""
        counts = Counter(owners).items()
        self._held = Counter({escape(one) if isinstance(one, str) else one: count for one, count in counts})

    def serve(
        self, tx: Transaction, lines: Mapping[str, Line], most: int, take: Callable[[Share], int]
    ) -> int:
        """`take` claims rows, so that they are due no longer, and says how many it got. So does this."""
        if most <= 0:
            return 0
        if len(self._served_at) > _MOST_REMEMBERED:
            self._served_at.clear()
        if tx.dialect == "postgres" and self._column == "tenant":  # People are served within this call.
            # Statistics lag behind a burst, and a plan made for an empty queue would read all of it.
            for step in ("sort", "material"):
                tx.execute(f"SET LOCAL enable_{step} = off")
        held, left = self._held.copy(), most
        waiting = {
            (name, owner): due_at
            for name, line in lines.items()
            for owner, due_at in self._waiting(tx, name, line, most)
        }
        while left > 0 and waiting:
            for turn in self._deal(waiting, held, left):
                if got := take(turn):
                    left -= got
                    held[turn.owner] += got
                    self._served_at[turn.owner] = tx.now()
                if got < turn.most:
                    del waiting[turn.line, turn.owner]
        return most - left

    def _deal(
        self, waiting: Mapping[tuple[str, Owner], float], held: Counter[Owner], most: int
    ) -> list[Share]:
        """Among equals, the one who has gone longest without a turn, so that newcomers starve nobody."""
        first: dict[Owner, tuple[int, float, float, str, Owner]] = {}
        for (line, owner), due_at in sorted(waiting.items(), key=lambda item: item[1]):
            since = max(due_at, self._served_at.get(owner, due_at))
            first.setdefault(owner, (held[owner], since, due_at, line, owner))
        order = sorted(first.values())
        dealt: Counter[tuple[str, Owner]] = Counter()
        for _ in range(most):
            count, since, due_at, line, owner = order[0]
            dealt[line, owner] += 1
            heapq.heapreplace(order, (count + 1, since, due_at, line, owner))
        return [Share(line, self._column, owner, count) for (line, owner), count in dealt.items()]

    def _waiting(self, tx: Transaction, name: str, line: Line, most: int) -> list[tuple[Owner, float]]:
        """Owners with a row that is due, and since when. It hops from each to the next in the index."""
        (table, test, values), owner = line, self._column
        first = f"(SELECT {{}} FROM {table} WHERE {test} AND {owner} {{}} ORDER BY {owner}, due_at LIMIT 1)"
        after, now = self._after.pop(name, _BEFORE_ALL[owner]), tx.now()
        rows = tx.execute(
            f"SELECT name, {first.format('due_at', '>= seen.name')} FROM ("
            f"WITH RECURSIVE hops (name, step) AS (SELECT {first.format(owner, '> ?')}, 1 UNION ALL "
            f"SELECT {first.format(owner, '> hops.name')}, step + 1 FROM hops "
            f"WHERE name IS NOT NULL AND step < {_WINDOW}) SELECT name FROM hops"
            ") AS seen WHERE name IS NOT NULL",
            (*values, *values, after, *values),
        )
        if len(rows) == _WINDOW:
            self._after[name] = max(rows)[0]
        # No slot stays empty because of where the window stood.
        if after != _BEFORE_ALL[owner] or len(rows) == _WINDOW:
            oldest = (
                f"SELECT {owner}, due_at FROM {table} WHERE {test} AND due_at <= ? ORDER BY due_at LIMIT ?"
            )
            rows += reversed(tx.execute(oldest, (*values, now, most)))
        return [(one, due_at) for one, due_at in rows if due_at <= now]
