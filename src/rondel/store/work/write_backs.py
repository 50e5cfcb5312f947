"""A person's write-backs that are still to be done. Each is a job whose subject stands for the person."""

import asyncio
import time

from rondel.core.entries import Identity
from rondel.store import signals
from rondel.store.database import Database
from rondel.store.transaction import Transaction, pack, unpack
from rondel.store.work import jobs
from rondel.store.work.jobs import Job

THEIRS = "kind = 'write_back' AND subject = ?"

_POLL_SECONDS = 0.01
_LONGEST_POLL = 0.1
_LONGEST_PAUSE = 3600
_GIVEN_UP_AFTER = 32 * 86_400  # Longer than a monthly spend cap holds.


def postpone(tx: Transaction, job: Job, why: str) -> bool:
    """Until the small model may answer, which counts as no failure. False if it has waited too long."""
    [(created_at,)] = tx.execute("SELECT created_at FROM jobs WHERE n = ?", (job.n,))
    if (age := tx.now() - created_at) > _GIVEN_UP_AFTER:
        return False
    jobs.retry(tx, job, min(max(1, age / 2), _LONGEST_PAUSE))
    tx.execute("UPDATE jobs SET error = ? WHERE n = ?", (pack(why), job.n))
    return True


def pending(tx: Transaction, who: Identity) -> list[str]:
    """For each, why it was last put off. That is empty if it never was."""
    rows = tx.execute(f"SELECT error FROM jobs WHERE {THEIRS}", (jobs.person(who),))
    return [unpack(why) if why else "" for (why,) in rows]


def hasten(tx: Transaction, who: Identity) -> None:
    """The small model has answered, so those that were postponed are due."""
    now = tx.now()
    sql = f"SELECT n FROM jobs WHERE {THEIRS} AND status = 'queued' AND failures = 0 AND due_at > ?"
    if postponed := tx.lock(sql, (jobs.person(who), now), wait=False):
        tx.execute_many("UPDATE jobs SET due_at = ? WHERE n = ?", [(now, n) for (n,) in postponed])
        signals.look(tx)


async def are_done(db: Database, who: Identity, seconds: float) -> None:
    """Waits for them, for `seconds` at most, but not for any that are added meanwhile."""
    deadline, pause = time.monotonic() + seconds, _POLL_SECONDS
    awaited = await db.read(_within_reach, who)
    while awaited and (left := deadline - time.monotonic()) > 0:
        await asyncio.sleep(min(pause, left))
        pause = min(1.2 * pause, _LONGEST_POLL)
        awaited &= await db.read(_within_reach, who)


def _within_reach(tx: Transaction, who: Identity) -> set[int]:
    sql = f"SELECT n FROM jobs AS other WHERE {THEIRS} AND {jobs.WITHIN_REACH.format('')}"
    return {n for (n,) in tx.execute(sql, (jobs.person(who), tx.now(), tx.now()))}
