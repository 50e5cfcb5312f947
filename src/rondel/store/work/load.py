"""How much work there is, for the limits on the queue and for metrics."""

from typing import NamedTuple

from rondel.store.journals.runs import WITH_THREADS
from rondel.store.journals.waiting.paused_agents import NEVER
from rondel.store.journals.writing.submitting import hash_of_key, retry_key
from rondel.store.transaction import Transaction, escape

RECENT_SECONDS = 300

_DUE = "ended_at IS NULL AND status = 'queued' AND runs.tenant = ? AND due_at BETWEEN ? AND ?"


class Count(NamedTuple):
    agent: str
    status: str  # A queued run that is not due yet counts as `delayed`, and a parked one as `paused`.
    runs: int
    oldest: float  # Seconds since the first of them fell due.


def queued(tx: Transaction, tenant: str, user: str | None) -> tuple[int, int]:
    """The runs that wait for a worker or a resume: the tenant's, and among them this user's."""
    due, parked = (escape(tenant), -NEVER, tx.now()), (escape(tenant), NEVER, NEVER)
    count = f"(SELECT count(*) FROM runs WHERE {_DUE})"
    [(tenants,)] = tx.execute(f"SELECT {count} + {count}", (*due, *parked))
    if user is None or not tenants:
        return tenants, 0
    count = f'(SELECT count(*) FROM {WITH_THREADS} WHERE {_DUE} AND threads.tenant = ? AND "user" = ?)'
    whose = escape(tenant), escape(user)
    return tenants, tx.execute(f"SELECT {count} + {count}", (*due, *whose, *parked, *whose))[0][0]


def has_run(tx: Transaction, tenant: str, agent: str, user: str | None, key: str | None) -> bool:
    """Whether a submission with this key would find its run, and so add none."""
    sql = "SELECT 1 FROM runs WHERE key_hash = ? UNION ALL SELECT 1 FROM mailbox WHERE key_hash = ?"
    return key is not None and bool(tx.execute(sql, [hash_of_key(tenant, agent, user, key)] * 2))


def has_retry(tx: Transaction, id: str) -> bool:
    return bool(tx.execute("SELECT 1 FROM runs WHERE key_hash = ?", (retry_key(id),)))


def counts(tx: Transaction, tenant: str | None) -> list[Count]:
    """Of the runs that have not ended, and of those that have just ended."""
    now = tx.now()
    theirs, values = ("", []) if tenant is None else ("AND tenant = ?", [escape(tenant)])
    select = (
        "SELECT agent, CASE WHEN status <> 'queued' THEN status WHEN paused_by IS NOT NULL THEN 'paused' "
        "WHEN due_at > ? THEN 'delayed' ELSE status END, count(*), "
        f"min(due_at) FROM runs WHERE {{}} AND root IS NULL {theirs} GROUP BY 1, 2"
    )
    rows = tx.execute(select.format("ended_at IS NULL"), (now, *values))
    rows += tx.execute(select.format("ended_at > ?"), (now, now - RECENT_SECONDS, *values))
    return [Count(agent, status, runs, now - due) for agent, status, runs, due in rows]
