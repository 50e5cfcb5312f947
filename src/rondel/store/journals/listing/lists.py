"""Pages of runs and threads. They give ids, so that all text is read through one guard."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from rondel.store.conditions import Conditions, equal
from rondel.store.journals.listing import costliest, newest
from rondel.store.journals.listing.newest import Subset
from rondel.store.journals.runs import IS_APART
from rondel.store.transaction import Transaction, marks, unescape, unpack
from rondel.store.work import unclaimed

Sort = Literal["newest", "cost"]
ANY_TOOL = "*"

# What one page may read. All reads share a connection, so a long one would hold up every other.
SEARCHED_RUNS = 2_000
PAGE_BYTES = 8_000_000

_INPUTS_AT_ONCE = 250
_START_OF_AN_ID = re.compile("run_[0-9a-f]+")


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
    sub_agents: bool = False  # A sub-agent's run is a leg of another, and is found from there.
    text: str | None = None  # This and the next four are as in `RunFilters`, where this one is `search`.
    flag: str | None = None
    tool_error: str | None = None
    rating: str | None = None
    unclaimed: bool = False
    unended: bool = False
    staff_ratings: bool = True  # Whether they count for `rating`.

    @property
    def start_of_id(self) -> str | None:
        text = (self.text or "").lower()
        return text if _START_OF_AN_ID.fullmatch(text) else None

    @property
    def words(self) -> list[str]:
        return [] if self.start_of_id else (self.text or "").casefold().split()


class Thread(NamedTuple):
    tenant: str
    user: str | None
    agent: str
    name: str
    turns: int
    first_run: str
    last_run: str


def run_ids(
    tx: Transaction,
    which: Filter,
    limit: int,
    before: str | None,
    sort: Sort = "newest",
    more: Conditions | None = None,
) -> tuple[list[str], str | None]:
    """A page and the cursor of the next. One that has read enough is short, and has a cursor."""
    words = which.words
    most = SEARCHED_RUNS if words else limit
    among, tests = _narrowed(tx, which, before)
    tests |= more or {}
    if sort == "cost":
        rows = costliest.select(tx, among, tests, most + 1)
    else:
        rows = newest.select(tx, "runs.n, id, id", among, tests, most + 1)
    found: list[str] = []
    read = 0
    for id, input in _inputs(tx, rows[:most], with_text=bool(words)):
        read += 1
        if mentions(input, words):
            found.append(id)
        if len(found) == limit:
            break
    return found, rows[read - 1][2] if read < len(rows) else None


def mentions(input: str | None, words: Sequence[str]) -> bool:
    text = (input or "").casefold() if words else ""
    return all(word in text for word in words)


def _inputs(
    tx: Transaction, rows: Sequence[tuple[int, str, str]], *, with_text: bool
) -> Iterator[tuple[str, str | None]]:
    """The id and the input of each run, until a page's worth of bytes is reached."""
    size = 0
    for start in range(0, len(rows), _INPUTS_AT_ONCE):
        ids = {n: id for n, id, _ in rows[start : start + _INPUTS_AT_ONCE]}
        sizes, within = _of_first_entries(tx, "length(body)", list(ids)), []
        for n in ids:
            if size <= PAGE_BYTES:
                size += sizes.get(n) or 0
                within.append(n)
        bodies = _of_first_entries(tx, "body", within) if with_text and within else {}
        yield from ((ids[n], unpack(bodies[n]).get("input") if bodies.get(n) else None) for n in within)
        if size > PAGE_BYTES:
            return


def _of_first_entries(tx: Transaction, column: str, runs: Sequence[int]) -> dict[int, Any]:
    return dict(
        tx.execute(f"SELECT run, {column} FROM journal WHERE run IN ({marks(runs)}) AND seq = 1", runs)
    )


def threads(
    tx: Transaction, which: Filter, limit: int, before: str | None
) -> tuple[list[Thread], str | None]:
    """The one with the newest run first. A cursor is a thread's last run. A fork is no thread."""
    among, tests = _narrowed(tx, which._replace(forks=False), before)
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


def _narrowed(tx: Transaction, which: Filter, before: str | None) -> tuple[newest.Among, Conditions]:
    """All of the filter but its words."""
    tenant, user, agent, thread, status, since, until, agents = which[:8]
    if agent is not None:
        agents = [agent] if agents is None or agent in agents else []
    sub_agents = which.sub_agents or bool(which.start_of_id)
    subsets = list(_subsets(tx, which))
    among = newest.Among(tenant, user, agents, thread, status, since, until, before, sub_agents, subsets)
    return among, {} if which.forks else {f"NOT {IS_APART}": []}


def _subsets(tx: Transaction, which: Filter) -> Iterator[Subset]:
    if start := which.start_of_id:
        yield Subset("runs", "n", {"runs.id >= ? AND runs.id < ?": [start, f"{start}g"]})
    if which.rating:
        whose: Conditions = {} if which.staff_ratings else {"by_user = 1": ()}
        yield Subset("feedback", "run", equal({"rating": which.rating}) | whose)
    if tool := which.tool_error:
        yield Subset("tool_errors", "root", equal({"tool": None if tool == ANY_TOOL else tool}))
    if which.flag:
        yield Subset("run_flags", "run", equal({"flag": which.flag}))
    if which.unclaimed:
        yield Subset("runs", "n", unclaimed.condition(tx))
    if which.unended:
        yield Subset("runs", "n", {"ended_at IS NULL": ()})
