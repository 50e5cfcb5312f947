"""Takes up one run, job or deadline that Temporal has handed to this worker.

Temporal may hand over the same one twice, late or in vain, so the row decides. A claim raises the epoch as
any other does, but it names its worker in place of a lease.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

from rondel.store.journals import journal
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import REF_COLUMNS, WITH_THREADS, ref
from rondel.store.journals.waiting import paused_agents
from rondel.store.journals.writing import queue
from rondel.store.transaction import Transaction
from rondel.store.work import clock_steps, deadlines, jobs, leases, workers
from rondel.store.work.jobs import Job
from rondel.store.work.leases import Claim, Scope, Suspicion
from rondel.store.work.setups import Stamp

_FOR_GOOD = 1e10  # Seconds. What reads a lease takes the holder to be alive.


class NextMove(NamedTuple):
    """What Temporal is to do next. With no field set, nothing."""

    after: float | None = None  # Hand it over again in this many seconds.
    refused: bool = False  # Offer it again after a pause, to any worker.
    holder: str = ""  # Hand it to this worker, which has claimed it or has its settings.


DONE, AGAIN, REFUSED = NextMove(), NextMove(after=0), NextMove(refused=True)


class Taker(NamedTuple):
    worker: str
    scope: Scope
    silent: str  # A worker that was asked first and did not answer, if any.


class Due(NamedTuple):
    run: RunRef
    suspicion: Suspicion


def run(tx: Transaction, id: str, taker: Taker, admits: Callable[[Due], bool]) -> Claim | Due | NextMove:
    """A run that the worker has no slot for is not claimed."""
    known, pairs = taker.scope.known()
    rows = tx.lock(
        f"SELECT {REF_COLUMNS}, {leases.CLAIM_COLUMNS}, status, due_at, worker, lease_until, renewed_at, "
        f"suspect, TRUE{known} FROM {WITH_THREADS} WHERE runs.id = ? AND head = 1",
        (*pairs, id),
    )
    if not rows:
        return DONE
    *row, status, due_at, worker, lease_until, renewed_at, suspect, is_ours = rows[0]
    one = ref(row)
    if status == "running":
        if answer := _still_held(tx, taker, worker, lease_until):
            return answer
        queue.dismiss_driver(tx, one)
        leases.requeue(tx, one, max(renewed_at, journal.last_at(tx, one)))
        return run(tx, id, taker, admits)
    if due_at == paused_agents.NEVER:  # A resume hands it over anew.
        return DONE
    if due_at > tx.now():
        return _not_yet(tx, due_at)
    if not is_ours:
        return _for_its_setup(tx, one.n, taker)
    if one.n in taker.scope.skipped:
        return REFUSED
    if not admits(due := Due(one, Suspicion(suspect))):
        return due
    claims = leases.take(tx, [row], _FOR_GOOD, taker.worker)
    return claims[0] if claims else REFUSED


def job(tx: Transaction, n: int, kind: str, taker: Taker) -> Job | NextMove:
    rows = tx.lock("SELECT run, status, due_at, worker FROM jobs WHERE n = ? AND due_at IS NOT NULL", [n])
    if not rows:
        return DONE
    [(run, status, due_at, worker)] = rows
    if status == "running" and (answer := _still_held(tx, taker, worker, due_at)):
        return answer
    if status == "queued" and due_at > tx.now():
        return _not_yet(tx, due_at)
    return jobs.claim_one(tx, n, kind, taker.scope, _FOR_GOOD, taker.worker) or _for_its_setup(tx, run, taker)


def put_job_back(tx: Transaction, job: Job) -> None:
    """Undoes a claim under which nothing was done."""
    jobs.fence(tx, job)
    sql = "UPDATE jobs SET status = 'queued', epoch = epoch - 1, due_at = ? WHERE n = ?"
    tx.execute(sql, (tx.now(), job.n))


def deadline(tx: Transaction, n: int) -> NextMove:
    its = "SELECT thread, deadline FROM waits JOIN runs ON runs.n = waits.root WHERE waits.n = ?"
    for thread, at in tx.execute(f"{its} AND waits.status = 'open'", [n]):
        if at > tx.now():
            return _not_yet(tx, at)
        deadlines.expire(tx, [thread])
    return AGAIN if tx.execute(f"{its} AND waits.status = 'open'", [n]) else DONE


def _still_held(tx: Transaction, taker: Taker, worker: str | None, lease_until: float) -> NextMove | None:
    if worker is None:  # It was claimed before the move to Temporal.
        return NextMove(after=lease_until - tx.now()) if lease_until > tx.now() else None
    # Temporal may only have been away. A worker is not taken for dead until it has been asked.
    return None if worker in (taker.worker, taker.silent) else NextMove(holder=worker)


def _for_its_setup(tx: Transaction, run: int, taker: Taker) -> NextMove:
    """Offers it to a worker with the settings that the run was accepted under, if those are another's."""
    [(agent, stamp)] = tx.execute("SELECT agent, stamp FROM runs WHERE n = ?", [run])
    theirs = workers.with_setup(tx, agent, Stamp.read(stamp).setup)
    if not theirs or taker.worker in theirs or taker.silent:
        return REFUSED
    return NextMove(holder=random.choice(theirs))


def _not_yet(tx: Transaction, at: float) -> NextMove:
    clock_steps.mend(tx)  # The database's clock may have been put back. What this moves is handed over anew.
    return NextMove(after=at - tx.now())
