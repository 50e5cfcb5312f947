"""Whose turn it is. A free slot goes to the waiting tenant that holds the fewest of this worker's."""

import heapq
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rondel.store.transaction import Transaction, escape

# One claim looks at no more tenants than this, and the next goes on from there.
_WINDOW = 64
_MOST_REMEMBERED = 10_000


class Line(NamedTuple):
    """Rows that wait. Two indexes must start with the test's columns: then `tenant, due_at`, and `due_at`."""

    table: str
    test: str
    values: Sequence[Any]


class Share(NamedTuple):
    """Up to `most` of one tenant's due rows in one line."""

    line: str
    tenant: str  # As it is stored.
    most: int

    def select(self, table: str, now: float) -> tuple[str, tuple[Any, ...]]:
        """The end of a query. As a range, so that no planner walks through other tenants' rows."""
        pair = f"{table}.tenant, {table}.due_at"
        sql = f"{table}.tenant >= ? AND ({pair}) <= (?, ?) ORDER BY {pair}, {table}.n LIMIT ?"
        return sql, (self.tenant, self.tenant, now, self.most)


class Fairness:
    """One worker's memory of whom it has served. Losing it costs nothing but a turn."""

    def __init__(self) -> None:
        self._held: Counter[str] = Counter()
        self._served: dict[str, int] = {}
        self._after: dict[str, str] = {}
        self._clock = itertools.count(1)

    def holding(self, tenants: Iterable[str]) -> None:
        """The tenant of each slot in use."""
        self._held = Counter({escape(name): count for name, count in Counter(tenants).items()})

    def serve(
        self, tx: Transaction, lines: Mapping[str, Line], most: int, take: Callable[[Share], int]
    ) -> None:
        """`take` claims rows, so that they are due no longer, and says how many it got."""
        if most <= 0:
            return
        if len(self._served) > _MOST_REMEMBERED:
            self._served.clear()
        if tx.dialect == "postgres":
            # Statistics lag behind a burst, and a plan made for an empty queue would read all of it.
            for step in ("sort", "mergejoin", "hashjoin", "material"):
                tx.execute(f"SET LOCAL enable_{step} = off")
        held = self._held.copy()
        waiting = {
            (name, tenant): due_at
            for name, line in lines.items()
            for tenant, due_at in self._waiting(tx, name, line, most)
        }
        while most > 0 and waiting:
            for turn in self._deal(waiting, held, most):
                if got := take(turn):
                    most -= got
                    held[turn.tenant] += got
                    self._served[turn.tenant] = next(self._clock)
                if got < turn.most:
                    del waiting[turn.line, turn.tenant]

    def _deal(self, waiting: Mapping[tuple[str, str], float], held: Counter[str], most: int) -> list[Share]:
        first: dict[str, tuple[int, int, float, str, str]] = {}
        for (line, tenant), due_at in sorted(waiting.items(), key=lambda item: item[1]):
            first.setdefault(tenant, (held[tenant], self._served.get(tenant, 0), due_at, line, tenant))
        order = sorted(first.values())
        dealt: Counter[tuple[str, str]] = Counter()
        for _ in range(most):
            count, served, due_at, line, tenant = order[0]
            dealt[line, tenant] += 1
            heapq.heapreplace(order, (count + 1, served, due_at, line, tenant))
        return [Share(line, tenant, count) for (line, tenant), count in dealt.items()]

    def _waiting(self, tx: Transaction, name: str, line: Line, most: int) -> list[tuple[str, float]]:
        """Tenants with a row that is due, and since when. It hops from each to the next in the index."""
        table, test, values = line
        first = f"(SELECT {{}} FROM {table} WHERE {test} AND tenant {{}} ORDER BY tenant, due_at LIMIT 1)"
        after, now = self._after.get(name, ""), tx.now()
        rows = tx.execute(
            f"SELECT name, {first.format('due_at', '>= seen.name')} FROM ("
            f"WITH RECURSIVE hops (name, step) AS (SELECT {first.format('tenant', '> ?')}, 1 UNION ALL "
            f"SELECT {first.format('tenant', '> hops.name')}, step + 1 FROM hops "
            f"WHERE name IS NOT NULL AND step < {_WINDOW}) SELECT name FROM hops"
            ") AS seen WHERE name IS NOT NULL",
            (*values, *values, after, *values),
        )
        self._after[name] = max(rows)[0] if len(rows) == _WINDOW else ""
        if after or len(rows) == _WINDOW:  # No slot stays empty because of where the window stood.
            oldest = (
                f"SELECT tenant, due_at FROM {table} WHERE {test} AND due_at <= ? ORDER BY due_at LIMIT ?"
            )
            rows += reversed(tx.execute(oldest, (*values, now, most)))
        return [(tenant, due_at) for tenant, due_at in rows if due_at <= now]
