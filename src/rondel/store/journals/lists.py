"""Pages of runs and threads, newest first. They give ids, so that all text is read through one guard."""

from collections.abc import Sequence
from typing import NamedTuple

from rondel.store.conditions import Conditions
from rondel.store.journals import newest
from rondel.store.journals.runs import IS_APART
from rondel.store.transaction import Transaction, unescape, unpack

# What one page may read. All reads share a connection, so a long one would hold up every other.
SEARCHED_RUNS = 2_000
PAGE_BYTES = 8_000_000


class Filter(NamedTuple):
    """None matches everything, and the user '' matches what has no user."""

    tenant: str | None = None
    user: str | None = None
    agent: str | None = None
    thread: str | None = None
    status: str | None = None
    since: float | None = None
    until: float | None = None
    agents: Sequence[str] | None = None
    forks: bool = True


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
    """A page and the cursor of the next. One that has read enough is short, and has a cursor."""
    most = SEARCHED_RUNS if text else limit
    rows = newest.select(tx, "runs.n, id", *_narrowed(which, before), most + 1)
    found: list[str] = []
    read = 0
    for place, (n, id) in enumerate(rows):
        if place == most or len(found) == limit or read > PAGE_BYTES:
            return found, rows[place - 1][1]
        read += _size(tx, n)
        if not text or mentions(_input(tx, n), text):
            found.append(id)
    return found, None


def mentions(input: str | None, text: str) -> bool:
    return text.casefold() in (input or "").casefold()


def threads(
    tx: Transaction, which: Filter, limit: int, before: str | None
) -> tuple[list[Thread], str | None]:
    """The one with the newest run first. A cursor is a thread's last run. A fork is no thread."""
    among, tests = _narrowed(which._replace(forks=False), before)
    tests["threads.erased_at IS NULL"] = ()
    tests["runs.n = (SELECT max(n) FROM runs AS same WHERE same.thread = runs.thread)"] = ()
    columns = 'runs.n, id, thread, threads.tenant, "user", threads.agent, name'
    rows = newest.select(tx, columns, among, tests, limit + 1)
    found: list[Thread] = []
    read = 0
    for last, last_id, thread, tenant, user, agent, name in rows:
        if len(found) == limit or read > PAGE_BYTES:
            return found, found[-1].last_run
        [(turns, first)] = tx.execute("SELECT count(*), min(n) FROM runs WHERE thread = ?", (thread,))
        [(first_id,)] = tx.execute("SELECT id FROM runs WHERE n = ?", (first,))
        read += _size(tx, first) + _size(tx, last)
        owner = unescape(tenant), unescape(user) or None, agent
        found.append(Thread(*owner, unescape(name), turns, first_id, last_id))
    return found, None


def _size(tx: Transaction, run: int) -> int:
    return int(tx.execute("SELECT length(body) FROM journal WHERE run = ? AND seq = 1", (run,))[0][0] or 0)


def _input(tx: Transaction, run: int) -> str | None:
    [(body,)] = tx.execute("SELECT body FROM journal WHERE run = ? AND seq = 1", (run,))
    return unpack(body).get("input") if body else None


def _narrowed(which: Filter, before: str | None) -> tuple[newest.Among, Conditions]:
    tenant, user, agent, thread, status, since, until, agents, forks = which
    if agent is not None:
        agents = [agent] if agents is None or agent in agents else []
    # A sub-agent's run is a leg of another, and is found from there.
    among = newest.Among(tenant, user, agents, thread, status, since, until, before, sub_agents=False)
    return among, {} if forks else {f"NOT {IS_APART}": []}
