"""Durable jobs. Each is added in the transaction that calls for it, and deleted in the one that does it."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from rondel.common.ids import digest
from rondel.core.entries import Identity
from rondel.store import signals
from rondel.store.journals.journal import Fenced, RunRef
from rondel.store.journals.runs import REF_COLUMNS, person_of, ref
from rondel.store.transaction import Transaction, escape, marks, pack
from rondel.store.work import leases
from rondel.store.work.fairness import Fairness, Line, Share
from rondel.store.work.leases import Scope

WITH_RUNS = "jobs JOIN runs ON runs.n = jobs.run JOIN threads ON threads.n = runs.thread"
# A lock spans agents. A job that is overdue, and whose agent has no live worker, holds up no other.
WITHIN_REACH = (
    "(other.due_at > ? OR EXISTS (SELECT 1 FROM runs AS theirs WHERE theirs.n = other.run AND ({} "
    "EXISTS (SELECT 1 FROM workers WHERE workers.agent = theirs.agent AND alive_until > ?))))"
)
_UNDER_ITS_LOCK = "SELECT 1 FROM jobs AS other WHERE other.lock = jobs.lock"
_FIRST_OF_ITS_LOCK = (
    f"(jobs.lock IS NULL OR NOT EXISTS ({_UNDER_ITS_LOCK} AND other.n < jobs.n "
    f"AND {WITHIN_REACH.format('theirs.agent = runs.agent OR')}) "
    # One that was passed over waits for the one that passed it.
    f"AND NOT EXISTS ({_UNDER_ITS_LOCK} AND other.n > jobs.n AND other.status = 'running' "
    "AND other.due_at > ?))"
)

_TO_CLAIM = f"SELECT {REF_COLUMNS}, jobs.n, jobs.epoch, kind, subject, failures, jobs.status FROM {WITH_RUNS}"
# Without the cast, SQLite would compile the statement for each value, since an index is for one kind only.
_IS_KIND = "kind = CAST(? AS TEXT)"
_OF_A_KIND = f"{_IS_KIND} AND due_at IS NOT NULL"
_IS_DUE = "jobs.due_at <= ? ORDER BY jobs.due_at"  # The order keeps PostgreSQL to the index of due times.


class Job(NamedTuple):
    n: int
    epoch: int
    kind: str
    subject: str
    failures: int
    run: RunRef


class Turns:
    """Whose turn it is for one kind of job: tenants take turns, and so do the users of each."""

    def __init__(self) -> None:
        self.tenants, self.people = Fairness(), Fairness("person")

    def holding(self, held: Collection[Job]) -> None:
        self.tenants.holding(job.run.identity.tenant for job in held)
        self.people.holding(person_of(job.run.identity) for job in held)


def person(who: Identity) -> str:
    """The subject of a write-back."""
    return digest(who.tenant, who.user)


def add(tx: Transaction, run: RunRef, kind: str, *, subject: str = "", lock: str | None = None) -> None:
    if lock:
        tx.lock_name(f"jobs {lock}")  # So that the jobs of one lock are committed in the order of their n.
    now = tx.now()
    tx.execute(
        "INSERT INTO jobs (tenant, person, run, kind, subject, lock, status, due_at, set_at, created_at) "
        "VALUES (?, ?, ?, ?, ?, ?, 'queued', ?, ?, ?)",
        (escape(run.identity.tenant), person_of(run.identity), run.n, kind, subject, lock, now, now, now),
    )


def at_work(tx: Transaction, run: RunRef, kinds: Collection[str]) -> list[bool]:
    """For each of the run's jobs of these kinds that is still to be done, whether it is held or due."""
    now = tx.now()
    rows = tx.execute(
        f"SELECT jobs.status = 'running' OR (jobs.due_at <= ? AND {_FIRST_OF_ITS_LOCK}) FROM {WITH_RUNS} "
        f"WHERE run = ? AND kind IN ({marks(list(kinds))}) AND jobs.due_at IS NOT NULL",
        (now, now, now, now, run.n, *kinds),
    )
    return [bool(working) for (working,) in rows]


def next_due(tx: Transaction, scope: Scope, kinds: Collection[str]) -> float | None:
    """In how many seconds a job of these kinds can be claimed."""
    times = []
    for kind in kinds if tx.execute("SELECT 1 FROM jobs WHERE due_at IS NOT NULL LIMIT 1") else ():
        test, values = _ready(scope, kind, tx.now())
        times += tx.execute(
            f"SELECT jobs.due_at FROM {WITH_RUNS} WHERE {test} ORDER BY jobs.due_at LIMIT 1", values
        )
    return float(min(times)[0]) - tx.now() if times else None


def claim(
    tx: Transaction,
    scope: Scope,
    free: Mapping[str, int],
    lease: float,
    *,
    turns: Mapping[str, Turns] | None = None,
) -> list[Job]:
    claimed: list[Job] = []

    def persons_turn(kind: str, tenant: str, turn: Share) -> int:
        now = tx.now()
        (test, values), (theirs, more) = _ready(scope, kind, now), turn.select("jobs", now)
        sql = f"{_TO_CLAIM} WHERE {test} AND jobs.tenant = ? AND {theirs}"
        rows = tx.lock(sql, (*values, tenant, *more), wait=False)
        claimed.extend(_take(tx, row, lease, None) for row in rows)
        return len(rows)

    def tenants_turn(people: Fairness, turn: Share) -> int:
        kind, tenant = turn.line, turn.owner
        line = Line("jobs", f"{_OF_A_KIND} AND tenant = ?", [kind, tenant])
        return people.serve(tx, {tenant: line}, turn.most, functools.partial(persons_turn, kind, tenant))

    for kind, most in free.items():
        among = turns[kind] if turns else Turns()
        line = Line("jobs", _OF_A_KIND, [kind])
        among.tenants.serve(tx, {kind: line}, most, functools.partial(tenants_turn, among.people))
    return claimed


def claim_one(tx: Transaction, n: int, kind: str, scope: Scope, lease: float, worker: str) -> Job | None:
    """One that the caller has locked. None if it is out of scope, or another of its lock goes first."""
    test, values = _ready(scope, kind, tx.now())
    rows = tx.execute(f"{_TO_CLAIM} WHERE {test} AND jobs.n = ?", (*values, n))
    return _take(tx, rows[0], lease, worker) if rows else None


def _take(tx: Transaction, row: Sequence[Any], lease: float, worker: str | None) -> Job:
    *run, n, epoch, kind, subject, failures, status = row
    # One that is still marked as running has outlived a worker, and may have killed it.
    job = Job(n, epoch + 1, kind, subject, failures + (status == "running"), ref(run))
    tx.execute(
        "UPDATE jobs SET status = 'running', epoch = ?, failures = ?, due_at = ?, set_at = ?, worker = ? "
        "WHERE n = ?",
        (job.epoch, job.failures, tx.now() + lease, tx.now(), worker, n),
    )
    return job


def renew(tx: Transaction, held: Sequence[Job], lease: float) -> None:
    tx.execute_many(
        "UPDATE jobs SET due_at = ?, set_at = ? WHERE n = ? AND epoch = ? AND status = 'running'",
        [(tx.now() + lease, tx.now(), job.n, job.epoch) for job in held],
    )


def fence(tx: Transaction, job: Job) -> None:
    if not tx.lock("SELECT 1 FROM jobs WHERE n = ? AND epoch = ? AND status = 'running'", (job.n, job.epoch)):
        raise Fenced(job.run.identity.id)


def finish(tx: Transaction, job: Job) -> None:
    fence(tx, job)
    _wake_the_next(tx, job)
    tx.execute("DELETE FROM jobs WHERE n = ?", (job.n,))


def _wake_the_next(tx: Transaction, job: Job) -> None:
    """It may be another agent's, and so another worker's."""
    if tx.execute(
        f"SELECT 1 FROM jobs WHERE n = ? AND EXISTS ({_UNDER_ITS_LOCK} AND other.n <> jobs.n)", [job.n]
    ):
        signals.look(tx)


def retry(tx: Transaction, job: Job, seconds: float, error: str | None = None) -> None:
    """With no error it is only handed on."""
    fence(tx, job)
    tx.execute(
        "UPDATE jobs SET status = 'queued', due_at = ?, set_at = ?, failures = failures + ?, error = ? "
        "WHERE n = ?",
        (tx.now() + seconds, tx.now(), int(error is not None), error and pack(error), job.n),
    )
    if not seconds:
        signals.look(tx)


def fail(tx: Transaction, job: Job, error: str) -> None:
    """It stays, for a person to look at, and holds up no other."""
    fence(tx, job)
    _wake_the_next(tx, job)
    tx.execute(
        "UPDATE jobs SET status = 'failed', due_at = NULL, lock = NULL, failures = failures + 1, "
        "error = ? WHERE n = ?",
        (pack(error), job.n),
    )


def idle(tx: Transaction, scope: Scope, kinds: Collection[str]) -> bool:
    """None is due, or held under any lease."""
    return not any(
        tx.execute(f"SELECT 1 FROM {WITH_RUNS} WHERE {test} AND {busy} LIMIT 1", (*values, *more))
        for test, values in (_ready(scope, kind, tx.now()) for kind in kinds)
        for busy, more in (("jobs.status = 'running'", []), (_IS_DUE, [tx.now()]))
    )


def _ready(scope: Scope, kind: str, now: float) -> tuple[str, list[Any]]:
    test = f"jobs.due_at IS NOT NULL AND runs.agent IN ({marks(scope.agents)}) AND {_FIRST_OF_ITS_LOCK}"
    known, pairs = scope.known()
    test, values = test + known, [kind, *scope.agents, now, now, now, *pairs]
    if scope.threads is None:
        return f"{_IS_KIND} AND {test}", values
    threads = scope.threads or [0]
    own = marks(threads)
    if kind == "write_back":
        # A worker for a few threads also does their people's write-backs, which may have been postponed.
        people = f"""SELECT tenant, "user" FROM threads WHERE n IN ({own}) AND "user" <> ''"""
        own = f'SELECT n FROM threads WHERE (tenant, "user") IN ({people})'
    theirs = f"SELECT jobs.n FROM runs CROSS JOIN jobs WHERE runs.n = jobs.run AND thread IN ({own})"
    # The empty text keeps a planner from the indexes by kind, which hold everyone else's jobs too.
    return f"kind || '' = ? AND {test} AND jobs.n IN ({theirs})", [*values, *threads]


def all_idle(tx: Transaction, scope: Scope, kinds: Collection[str]) -> bool:
    """No run and no job is due, or held."""
    return leases.idle(tx, scope) and idle(tx, scope, kinds)
