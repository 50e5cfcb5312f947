"""Pages of runs and threads, newest first. They give ids, so that all text is read through one guard."""

from typing import Any, NamedTuple

from rondel.store.runs import WITH_THREADS
from rondel.store.transaction import Transaction, escape, unescape, unpack

# What one search may read. All reads share a connection, so a long one would hold up every other.
SEARCHED_RUNS = 2_000
_SEARCHED_BYTES = 8_000_000


class Filter(NamedTuple):
    """None matches everything, and the user '' matches what has no user."""

    tenant: str | None = None
    user: str | None = None
    agent: str | None = None
    thread: str | None = None
    status: str | None = None
    since: float | None = None
    until: float | None = None


_TESTS = (
    "threads.tenant = ?",
    '"user" = ?',
    "threads.agent = ?",
    "name = ?",
    "status = ?",
    "created_at >= ?",
    "created_at < ?",
)
_PLACE = "(SELECT n FROM runs WHERE id = ?)"


class Thread(NamedTuple):
    tenant: str
    user: str | None
    agent: str
    name: str
    turns: int
    first_run: str
    last_run: str


def run_ids(
    tx: Transaction, which: Filter, text: str | None, limit: int, before: str | None
) -> tuple[list[str], str | None]:
    """A page and the cursor of the next. A search that gives up early leaves a short page with a cursor."""
    where, values = _where(which, {f"runs.n < {_PLACE}": before})
    most = SEARCHED_RUNS if text else limit
    rows = tx.execute(
        f"SELECT runs.n, id FROM {WITH_THREADS} WHERE {where} ORDER BY runs.n DESC LIMIT ?",
        (*values, most + 1),
    )
    found: list[str] = []
    read = 0
    for place, (n, id) in enumerate(rows):
        if place == most or len(found) == limit or read > _SEARCHED_BYTES:
            return found, rows[place - 1][1]
        if text:
            [(body,)] = tx.execute("SELECT body FROM journal WHERE run = ? AND seq = 1", (n,))
            read += len(body or b"")
            if not (body and mentions(unpack(body).get("input"), text)):
                continue
        found.append(id)
    return found, None


def mentions(input: str | None, text: str) -> bool:
    return text.casefold() in (input or "").casefold()


def threads(tx: Transaction, which: Filter, limit: int, before: str | None) -> list[Thread]:
    """The one with the newest run first. `before` is a thread's last run."""
    where, values = _where(which, {})
    having, cursor = (f"HAVING max(runs.n) < {_PLACE}", [escape(before)]) if before else ("", [])
    rows = tx.execute(
        'SELECT page.tenant, "user", page.agent, name, turns, oldest.id, newest.id FROM ('
        'SELECT threads.tenant, "user", threads.agent, name, count(*) AS turns, '
        f"min(runs.n) AS low, max(runs.n) AS high FROM {WITH_THREADS} WHERE {where} "
        f"GROUP BY threads.n {having} ORDER BY high DESC LIMIT ?"
        ") AS page JOIN runs AS oldest ON oldest.n = low JOIN runs AS newest ON newest.n = high "
        "ORDER BY high DESC",
        (*values, *cursor, limit),
    )
    return [
        Thread(unescape(tenant), unescape(user) or None, agent, unescape(name), *rest)
        for tenant, user, agent, name, *rest in rows
    ]


def _where(which: Filter, more: dict[str, Any]) -> tuple[str, list[Any]]:
    tests = dict(zip(_TESTS, which, strict=True)) | more
    given = {test: value for test, value in tests.items() if value is not None}
    # A sub-agent's run is a leg of another, and is found from there.
    where = " AND ".join(["root IS NULL", *given])
    return where, [escape(value) if isinstance(value, str) else value for value in given.values()]
