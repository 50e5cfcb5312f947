"""Runs in the order of what their providers have reported, with their sub-agents' calls."""

import json
from collections import Counter
from decimal import Decimal

from rondel.common.errors import ConfigError
from rondel.store.conditions import Conditions
from rondel.store.journals.listing import newest
from rondel.store.spend.ledger import to_pico
from rondel.store.transaction import Transaction, escape, marks

_CHARGED = "'model.replied', 'model.failed', 'aside.replied', 'aside.failed'"
_RUNS_AT_ONCE = 500
_FIRST = 2**62, 0


def select(tx: Transaction, among: newest.Among, more: Conditions, limit: int) -> list[tuple[int, str, str]]:
    """The number, id and cursor of each. No index has this order, since every run would pay to keep it up."""
    after = _place(tx, among.before)
    tables, test, values = newest.unordered(tx, among._replace(before=None, sub_agents=False), more)
    found = tx.execute(
        f"SELECT pico, runs.n, runs.id FROM {tables} WHERE {test} AND ended_at IS NOT NULL "
        "AND (pico, runs.n) < (?, ?) ORDER BY pico DESC, runs.n DESC LIMIT ?",
        (*values, *after, limit),
    )
    unended = tx.execute(f"SELECT runs.n, runs.id FROM {tables} WHERE ended_at IS NULL AND {test}", values)
    so_far, _ = spent_so_far(tx, [n for n, _ in unended])
    found += [(so_far[n], n, id) for n, id in unended if (so_far[n], n) < after]
    return [(n, id, f"{pico}.{n}") for pico, n, id in sorted(found, reverse=True)[:limit]]


def _place(tx: Transaction, cursor: str | None) -> tuple[int, int]:
    """A cursor holds the cost as it was, since that of a run under way moves. A run's id serves too."""
    if cursor is None:
        return _FIRST
    pico, _, n = cursor.partition(".")
    if all(part.isascii() and part.isdecimal() and len(part) < 19 for part in (pico, n)):
        return int(pico), int(n)
    for cost, run, ended_at in tx.execute(
        "SELECT pico, n, ended_at FROM runs WHERE id = ?", [escape(cursor)]
    ):
        return cost if ended_at else spent_so_far(tx, [run])[0][run], run
    raise ConfigError("That is neither a run's id nor a cursor of this list. Start from the first page.")


def spent_so_far(tx: Transaction, runs: list[int]) -> tuple[Counter[int], Counter[int]]:
    """What was reported and what was not. A run's row has these only once it has ended."""
    reported: Counter[int] = Counter()
    unreported: Counter[int] = Counter()
    for some in (runs[start : start + _RUNS_AT_ONCE] for start in range(0, len(runs), _RUNS_AT_ONCE)):
        for top in ("n", "root"):
            for n, data in tx.execute(
                f"SELECT {top}, data FROM runs JOIN journal ON journal.run = runs.n "
                f"WHERE {top} IN ({marks(some)}) AND type IN ({_CHARGED})",
                some,
            ):
                if (charge := json.loads(data))["usd"] and not charge.get("copied"):
                    spent = unreported if charge.get("estimated") else reported
                    spent[n] += to_pico(Decimal(charge["usd"]))
    return reported, unreported
