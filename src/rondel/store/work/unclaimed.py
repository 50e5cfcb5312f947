"""The runs that are due, and that no live worker can take."""

from rondel.store.conditions import Conditions
from rondel.store.transaction import Transaction
from rondel.store.work.workers import FOR_ALL

_WORKER = "EXISTS (SELECT 1 FROM workers WHERE workers.agent = runs.agent AND alive_until > ? AND {})"


def condition(tx: Transaction) -> Conditions:
    """True of a row of `runs` whose agent has no worker, or that a worker has left with a reason."""
    takes_any, is_alive = _WORKER.format(f"workers.id LIKE '{FOR_ALL}%'"), _WORKER.format("TRUE")
    queued = f"status = 'queued' AND due_at <= ? AND (left_because IS NOT NULL OR NOT {takes_any})"
    # A run whose worker has died still says that it is running, until another worker looks.
    orphaned = f"status = 'running' AND lease_until < ? AND NOT {is_alive}"
    return {f"ended_at IS NULL AND root IS NULL AND ({queued} OR {orphaned})": [tx.now()] * 4}
