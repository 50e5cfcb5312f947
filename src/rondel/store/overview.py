"""Figures about the runs of a period. Each counts exactly the runs that a list with its filter holds."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rondel.common.clock import iso
from rondel.core.costs.money import usd_to_json
from rondel.core.entries import Json
from rondel.store.conditions import Conditions, equal, joined
from rondel.store.journals.listing import costliest
from rondel.store.spend import ledger, reports
from rondel.store.transaction import Transaction, unescape
from rondel.store.work import unclaimed

MOST_TOOLS = 10
MOST_RUNS = 5

_STEPS = (300, 900, 3_600, 6 * 3_600, ledger.DAY)  # In seconds.
_MOST_STEPS = 48
# The working time of a run that is done, to two significant digits. The database then gives a few hundred
# counts for each step, however many runs there are.
_ROUNDED_MILLIS = "CASE WHEN status <> 'done' THEN NULL WHEN millis < 100 THEN millis {} END".format(
    " ".join(
        f"WHEN millis < {100 * unit} THEN (millis + {unit // 2}) / {unit} * {unit}"
        for unit in (10**digits for digits in range(1, 9))
    )
)


class OverviewFilter(NamedTuple):
    """None matches everything."""

    hours: int
    tenant: str | None = None
    agent: str | None = None


class _Unended(NamedTuple):
    """A run that has begun, with what it has cost so far."""

    pico: int
    n: int
    id: str
    created_at: float
    status: str
    unreported_pico: int


@dataclass
class _Figures:
    statuses: Counter[str] = field(default_factory=Counter)
    millis: Counter[int] = field(default_factory=Counter)
    pico: int = 0
    unreported_pico: int = 0

    def add(self, status: str, millis: int | None, runs: int, pico: int, unreported_pico: int) -> None:
        self.statuses[status] += runs
        if millis is not None:
            self.millis[millis] += runs
        self.pico += int(pico)
        self.unreported_pico += int(unreported_pico)

    def seconds_at(self, percentile: int) -> float | None:
        to_pass = math.ceil(self.millis.total() * percentile / 100)
        for millis in sorted(self.millis):
            if (to_pass := to_pass - self.millis[millis]) <= 0:
                return millis / 1000
        return None

    def to_json(self, since: int, until: int) -> Json:
        return {
            "since": iso(since),
            "until": iso(until),
            "runs": self.statuses.total(),
            "statuses": dict(sorted(self.statuses.items())),
            "p50_seconds": self.seconds_at(50),
            "p95_seconds": self.seconds_at(95),
            "usd": usd_to_json(ledger.from_pico(self.pico)),
            "unreported_usd": usd_to_json(ledger.from_pico(self.unreported_pico)),
        }


def read(tx: Transaction, asked: OverviewFilter) -> Json:
    """`costliest` and `disliked` hold ids, so that all text is read through one guard."""
    edges = _edges(tx.now(), asked.hours)
    # As `clock.bound` does for a list.
    since, until = edges[0] - 1e-6, edges[-1] - 1e-6
    # Inside a CASE, these tempt no planner away from the index of times.
    test, values = joined({"runs.root IS NULL": (), **_theirs(asked)})
    within: Conditions = {
        "created_at >= ? AND created_at < ?": (since, until),
        f"CASE WHEN {test} THEN TRUE ELSE FALSE END": values,
    }
    total, steps = _over_time(tx, within, since, edges)
    unended = _unended(tx, asked, since, until)
    for run in unended:
        for figures in (total, steps[int((run.created_at - since) / edges.step)]):
            figures.add(run.status, None, 0, run.pico, run.unreported_pico)
    ratings = _ratings(tx, within)
    return total.to_json(edges[0], edges[-1]) | {
        "step_seconds": edges.step,
        "steps": [one.to_json(at, at + edges.step) for at, one in zip(edges, steps, strict=False)],
        "has_unpriced_calls": reports.any_unpriced(
            tx, edges[0] // ledger.DAY, (asked.tenant, None, asked.agent)
        ),
        "failing_tools": _failing_tools(tx, within),
        "costliest": _costliest(tx, within, unended) if total.pico else [],
        "ratings": {rating: ratings.get(rating, 0) for rating in ("up", "down")},
        "disliked": _disliked(tx, within),
        "unclaimed": _unclaimed(tx, asked),
    }


def _theirs(asked: OverviewFilter) -> Conditions:
    return equal({"runs.tenant": asked.tenant, "runs.agent": asked.agent})


def _edges(now: float, hours: int) -> range:
    """Whole steps that cover the period, so that a figure's address holds still while time passes."""
    seconds = hours * 3_600
    step = next((one for one in _STEPS if seconds <= one * _MOST_STEPS), ledger.DAY)
    return range(int((now - seconds) // step) * step, int(now // step + 2) * step, step)


def _over_time(
    tx: Transaction, within: Conditions, since: float, edges: range
) -> tuple[_Figures, list[_Figures]]:
    where, values = joined(within)
    whole = "floor({})" if tx.dialect == "postgres" else "CAST({} AS INTEGER)"
    total, steps = _Figures(), [_Figures() for _ in edges[1:]]
    for place, *counts in tx.execute(
        f"SELECT {whole.format(f'(created_at - ?) / {edges.step}')}, status, {_ROUNDED_MILLIS}, "
        f"count(*), sum(pico), sum(unreported_pico) FROM runs WHERE {where} GROUP BY 1, 2, 3",
        (since, *values),
    ):
        total.add(*counts)
        steps[int(place)].add(*counts)
    return total, steps


def _of_runs(table: str, column: str, within: Conditions) -> tuple[str, list[Any]]:
    """A query from its FROM on. SQLite reads the tables in this order, and the first is the small one."""
    where, values = joined(within)
    return f"FROM {table} CROSS JOIN runs WHERE runs.n = {table}.{column} AND {where}", values


def _failing_tools(tx: Transaction, within: Conditions) -> list[Json]:
    sql, values = _of_runs("tool_errors", "root", within)
    rows = tx.execute(
        f"SELECT tool, count(*), count(DISTINCT runs.n) {sql} GROUP BY tool ORDER BY 2 DESC, tool LIMIT ?",
        (*values, MOST_TOOLS),
    )
    return [{"tool": unescape(tool), "errors": errors, "runs": runs} for tool, errors, runs in rows]


def _unended(tx: Transaction, asked: OverviewFilter, since: float, until: float) -> list[_Unended]:
    begun: Conditions = {"root IS NULL AND epoch > 0 AND created_at >= ? AND created_at < ?": (since, until)}
    test, values = joined(begun | _theirs(asked))
    rows = tx.execute(
        "SELECT n, id, created_at, status FROM runs WHERE ended_at IS NULL "
        f"AND CASE WHEN {test} THEN TRUE ELSE FALSE END",
        values,
    )
    reported, unreported = costliest.spent_so_far(tx, [n for n, *_ in rows])
    return [_Unended(reported[n], n, id, at, status, unreported[n]) for n, id, at, status in rows]


def _costliest(tx: Transaction, within: Conditions, unended: list[_Unended]) -> list[str]:
    where, values = joined(within)
    sql = f"SELECT pico, n, id FROM runs WHERE {where} AND pico > 0 ORDER BY pico DESC, n DESC LIMIT ?"
    found = [*map(tuple, tx.execute(sql, (*values, MOST_RUNS))), *(run[:3] for run in unended if run.pico)]
    return [id for _, _, id in sorted(found, reverse=True)[:MOST_RUNS]]


def _ratings(tx: Transaction, within: Conditions) -> dict[str, int]:
    sql, values = _of_runs("feedback", "run", within)
    return dict(tx.execute(f"SELECT rating, count(DISTINCT feedback.run) {sql} GROUP BY rating", values))


def _disliked(tx: Transaction, within: Conditions) -> list[str]:
    sql, values = _of_runs("feedback", "run", within)
    newest = f"SELECT DISTINCT feedback.run, id {sql} AND rating = 'down' ORDER BY 1 DESC LIMIT ?"
    return [id for _, id in tx.execute(newest, (*values, MOST_RUNS))]


def _unclaimed(tx: Transaction, asked: OverviewFilter) -> list[Json]:
    """By agent, however long ago they were sent."""
    where, values = joined(unclaimed.condition(tx) | _theirs(asked))
    rows = tx.execute(
        f"SELECT agent, count(*), min(due_at), max(left_because) FROM runs WHERE {where} "
        "GROUP BY agent ORDER BY 2 DESC, agent",
        values,
    )
    return [
        {
            "agent": agent,
            "runs": runs,
            "oldest": iso(due_at),
            "why": unescape(why) if why else "No worker for this agent is running.",
        }
        for agent, runs, due_at, why in rows
    ]
