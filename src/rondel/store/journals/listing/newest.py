"""The newest runs that match a filter, found without reading through those that do not."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, get_args

from rondel.core.entries import Status
from rondel.store.conditions import Conditions, distinct, equal, joined, one_of
from rondel.store.transaction import Transaction, escape

_FEW_THREADS = 8
_FEW_RUNS = 2_000
_PAST_ALL = 2**62
# The commonest first, because a full page from one status spares the others most of their reading.
_STATUSES = sorted(get_args(Status), key=lambda status: status != "done")


class Among(NamedTuple):
    """None matches everything, and the user '' matches what has no user."""

    tenant: str | None = None
    user: str | None = None
    agents: Sequence[str] | None = None
    thread: str | None = None
    status: str | None = None
    since: float | None = None
    until: float | None = None
    before: str | None = None  # A run's id.
    sub_agents: bool = True  # Whether their runs count.
    subsets: Sequence["Subset"] = ()  # A run must be in each.


class Subset(NamedTuple):
    """The runs that some rows of a table name. An index must find them by `conditions`, and one by `run`."""

    table: str
    run: str  # The column that holds a run's number.
    conditions: Conditions


class _Part(NamedTuple):
    """Some of the runs, as one index finds them. Its order is one that no other index can give."""

    conditions: Conditions
    order: str = "runs.n + 0 DESC"
    tables: str = "runs CROSS JOIN threads"  # SQLite reads them in this order.


def select(tx: Transaction, columns: str, among: Among, more: Conditions, limit: int) -> list[Any]:
    """`columns` start with `runs.n`. They and `more` may name `runs` and `threads`."""
    below = _PAST_ALL
    if among.before is not None:
        [(below,)] = tx.execute("SELECT coalesce(max(n), 0) FROM runs WHERE id = ?", [escape(among.before)])
    # Inside a CASE, the filter tempts no planner to another index than the part's own.
    test, wanted = joined(_filter(among, below) | more)
    rows: list[Any] = []
    for conditions, order, tables in _parts(tx, among, below):
        within = {"runs.n > ?": [rows[-1][0]]} if len(rows) == limit else {}
        where, values = joined({**conditions, **within, f"CASE WHEN {test} THEN TRUE ELSE FALSE END": wanted})
        rows += tx.execute(
            f"SELECT {columns} FROM {tables} WHERE threads.n = runs.thread AND {where} "
            f"ORDER BY {order} LIMIT ?",
            (*values, limit),
        )
        rows = sorted(rows, key=lambda row: -row[0])[:limit]
    return rows


def unordered(tx: Transaction, among: Among, more: Conditions) -> tuple[str, str, list[Any]]:
    """The tables, test and values that find all the runs, for a query that has an order of its own."""
    tests = (_fewest(tx, among) or {}) | _filter(among, None) | more
    if among.user is None and among.thread is None and not more:
        return "runs", *joined(tests)
    tests |= equal({"threads.tenant": among.tenant})
    return "runs JOIN threads ON threads.n = runs.thread", *joined(tests)


def _filter(among: Among, below: int | None) -> Conditions:
    texts = {"runs.tenant": among.tenant, '"user"': among.user, "name": among.thread, "status": among.status}
    found = equal(texts) | _times(among) | ({} if below is None else {"runs.n < ?": [below]})
    for table, run, conditions in among.subsets:
        test, values = joined(conditions)
        if table == "runs":
            found[f"({test})"] = values
        else:
            found[f"EXISTS (SELECT 1 FROM {table} WHERE {table}.{run} = runs.n AND {test})"] = values
    if among.agents is not None:
        found |= one_of("runs.agent", [*map(escape, among.agents)])
    return found if among.sub_agents else found | {"root IS NULL": ()}


def _times(among: Among) -> Conditions:
    ends = {"created_at >= ?": among.since, "created_at < ?": among.until}
    return {condition: [at] for condition, at in ends.items() if at is not None}


def _parts(tx: Transaction, among: Among, below: int) -> Iterator[_Part]:
    if few := _fewest(tx, among):
        yield _Part(few)
    elif among.user or among.thread is not None:
        theirs = equal({"threads.tenant": among.tenant, '"user"': among.user, "name": among.thread})
        if (threads := _few(tx, "threads", theirs, _FEW_THREADS)) is None:
            yield _Part(theirs, tables="threads CROSS JOIN runs")
        for thread in threads or ():  # A thread may be long, and only its end is wanted.
            yield _walk(tx, {}, "runs.thread", thread, below)
    elif (times := _times(among)) and _few(tx, "runs", times, _FEW_RUNS) is not None:
        yield _Part(times)
    elif (among.tenant, among.agents, among.status) == (None, None, None):
        yield _Part({"runs.n < ?": [below]}, "runs.n DESC")
    else:
        for status in _STATUSES if among.status is None else [among.status]:
            yield from _by_status(tx, among, status, below)


def _fewest(tx: Transaction, among: Among) -> Conditions | None:
    """The runs of a subset that has few. Where it has many, a walk from the newest soon fills a page."""
    for table, run, conditions in among.subsets:
        if (numbers := _few(tx, table, conditions, _FEW_RUNS, run)) is not None:
            return one_of("runs.n", numbers)
    return None


def _by_status(tx: Transaction, among: Among, status: str, below: int) -> Iterator[_Part]:
    own = equal({"status": status, "runs.tenant": among.tenant})
    if status == "running":  # There are no more of these than the workers have slots.
        yield _Part({"ended_at IS NULL": (), **own})
        return
    for root in ("root IS NULL", "root IS NOT NULL")[: 1 + among.sub_agents]:
        listed = {f"status <> 'running' AND {root}": (), **own}  # The condition of the indexes.
        for agent in distinct(tx, "runs", "agent", listed):
            if among.agents is None or agent in among.agents:
                yield _walk(tx, listed, "runs.agent", agent, below)


def _walk(tx: Transaction, conditions: Conditions, column: str, value: str | int, below: int) -> _Part:
    """Down an index that ends with this column and `n`."""
    within: Conditions = {f"{column} = ? AND runs.n < ?": (value, below)}
    if tx.dialect == "postgres":  # Given equality, its planner may take the primary key for the order.
        within = {f"{column} >= ? AND ({column}, runs.n) < (?, ?)": (value, value, below)}
    return _Part({**conditions, **within}, f"{column} DESC, runs.n DESC")


def _few(
    tx: Transaction, table: str, conditions: Conditions, most: int, column: str = "n"
) -> list[int] | None:
    """None if there are more."""
    where, values = joined(conditions)
    rows = tx.execute(f"SELECT {column} FROM {table} WHERE {where} LIMIT ?", (*values, most + 1))
    return None if len(rows) > most else [n for (n,) in rows]
