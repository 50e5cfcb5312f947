"""Who holds which run. A claim raises the run's epoch, and every later write must name it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rondel.core.journal import Entry, Identity
from rondel.core.state import RunState
from rondel.store import journal, runs
from rondel.store.journal import RunRef
from rondel.store.runs import REF_COLUMNS, WITH_THREADS, ref
from rondel.store.transaction import Transaction, marks


class Scope(NamedTuple):
    """The runs that a worker may take."""

    agents: Sequence[str]
    threads: Sequence[int] | None = None

    def heads(self, status: str) -> tuple[str, tuple[Any, ...]]:
        test = f"head = 1 AND status = '{status}' AND runs.agent IN ({marks(self.agents)})"
        if self.threads is None:
            return test, tuple(self.agents)
        threads = self.threads or [0]
        return f"{test} AND thread IN ({marks(threads)})", (*self.agents, *threads)


class Hold(NamedTuple):
    n: int
    epoch: int


class Claim(NamedTuple):
    run: RunRef
    epoch: int
    state: RunState
    turns: range  # The thread's history as it stands.
    crowded: bool = False  # Other runs of the thread have not ended, and some may be waiting.


def take(tx: Transaction, run: RunRef, lease: float) -> int:
    now = tx.now()
    [(epoch,)] = tx.execute(
        "UPDATE runs SET status = 'running', epoch = epoch + 1, renewed_at = ?, lease_until = ?, lapsed = 0 "
        "WHERE n = ? RETURNING epoch",
        (now, now + lease, run.n),
    )
    return int(epoch)


def claim(tx: Transaction, scope: Scope, most: int, lease: float) -> list[Claim]:
    """Looks only at the heads of threads, however long their backlogs are."""
    due: list[Any] = []
    # One agent at a time, so that the index gives the order and a long queue is never sorted.
    for agent in scope.agents:
        test, values = scope._replace(agents=[agent]).heads("queued")
        due += tx.lock(
            f"SELECT {REF_COLUMNS}, unfinished, due_at, first_turn, next_turn FROM {WITH_THREADS} "
            f"WHERE {test} AND due_at <= ? ORDER BY due_at, runs.n LIMIT ?",
            (*values, tx.now(), most),
            wait=False,
        )
    claims = []
    for row in sorted(due, key=lambda row: (row[-3], row[0]))[:most]:
        run = ref(row)
        state = RunState.fold(run.identity, journal.read(tx, run))
        claims.append(Claim(run, take(tx, run, lease), state, range(*row[-2:]), row[-4] > 1))
    return claims


def next_due(tx: Transaction, scope: Scope, after: float) -> float | None:
    """When the next delayed run may start."""
    times = []
    for agent in scope.agents:
        test, values = scope._replace(agents=[agent]).heads("queued")
        times += tx.execute(
            f"SELECT due_at FROM runs WHERE {test} AND due_at > ? ORDER BY due_at LIMIT 1", (*values, after)
        )
    return float(min(times)[0]) if times else None


def child_claim(tx: Transaction, parent: RunRef, epoch: int, who: Identity, queued: Entry) -> Claim:
    """A sub-agent's run, new or as it was left, under its parent's claim."""
    journal.fence(tx, parent, epoch)
    run = runs.child(tx, parent, who.id) or runs.submit(tx, who, queued, None, parent.top).run
    tx.execute("UPDATE runs SET status = 'running' WHERE n = ? AND status = 'waiting'", (run.n,))
    return Claim(run, epoch, RunState.fold(run.identity, journal.read(tx, run)), range(0))


def renew(tx: Transaction, holds: Sequence[Hold], lease: float) -> None:
    now = tx.now()
    tx.execute_many(
        "UPDATE runs SET renewed_at = ?, lease_until = ?, lapsed = 0 "
        "WHERE n = ? AND epoch = ? AND status = 'running'",
        [(now, now + lease, *hold) for hold in holds],
    )


def lost(tx: Transaction, holds: Sequence[Hold]) -> set[Hold]:
    """Those of the holds whose runs were cancelled or taken over."""
    numbers = [hold.n for hold in holds] or [0]
    kept = tx.execute(
        f"SELECT n, epoch FROM runs WHERE n IN ({marks(numbers)}) AND status = 'running'", numbers
    )
    return set(holds) - {Hold(*row) for row in kept}


def release(tx: Transaction, run: RunRef, epoch: int) -> None:
    """Hands a run on. It keeps its place at the head of its thread."""
    journal.fence(tx, run, epoch)
    _requeue(tx, run, {})


def take_back(tx: Transaction, scope: Scope, grace: float) -> bool:
    """Queues the runs of dead workers again, and says whether there were any.

    A process that stalls with the write lock stops everyone's renewals. So a lease that has run out is
    first only marked, which proves that the lock is free, and its holder has `grace` seconds to renew it.
    """
    now = tx.now()
    test, values = scope.heads("running")
    expired = tx.lock(
        f"SELECT {REF_COLUMNS}, lapsed, renewed_at FROM {WITH_THREADS} WHERE {test} AND lease_until < ?",
        (*values, now),
        wait=False,  # A frozen worker may hold the row, and this one has its own leases to renew.
    )
    for *row, lapsed, renewed_at in expired:
        run = ref(row)
        if lapsed:
            _requeue(tx, run, {"last_seen": max(renewed_at, journal.last_at(tx, run))})
        else:
            tx.execute("UPDATE runs SET lapsed = 1, lease_until = ? WHERE n = ?", (now + grace, run.n))
    return any(row[-2] for row in expired)


def _requeue(tx: Transaction, run: RunRef, data: dict[str, Any]) -> None:
    journal.add(tx, run, "run.released", data)
    tx.execute("UPDATE runs SET status = 'queued', lease_until = NULL WHERE n = ?", (run.n,))


def idle(tx: Transaction, scope: Scope) -> bool:
    """Nothing is due, or held under any lease."""
    tests = (scope.heads(status) for status in ("queued", "running"))
    return not any(
        tx.execute(f"SELECT 1 FROM runs WHERE {test} AND due_at <= ? LIMIT 1", (*values, tx.now()))
        for test, values in tests
    )
