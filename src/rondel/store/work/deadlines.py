"""Resolves the waits whose deadlines have passed."""

from collections.abc import Sequence

from rondel.core.waits.approval import Decision
from rondel.store.journals.runs import REF_COLUMNS, ref
from rondel.store.journals.waiting import approvals, waits
from rondel.store.journals.waiting.waits import WITH_ROOTS
from rondel.store.journals.writing import queue
from rondel.store.transaction import Transaction, marks

_EXPIRED_AT_ONCE = 200


def expire(tx: Transaction, threads: Sequence[int] | None) -> float | None:
    """On these threads or on all. Says when to look again."""
    own = "" if threads is None else f"AND thread IN ({marks(threads or [0])})"
    values = [] if threads is None else threads or [0]
    soonest = (
        f"SELECT {REF_COLUMNS}, waits.id, kind, deadline FROM {WITH_ROOTS} "
        f"WHERE waits.status = 'open' {own} ORDER BY deadline LIMIT 1"
    )
    for _ in range(_EXPIRED_AT_ONCE):
        rows = tx.execute(soonest, values)
        if not rows or rows[0][-1] > tx.now():
            return float(rows[0][-1]) if rows else None
        root, (id, kind, _) = ref(rows[0]), rows[0][-3:]
        queue.lock(tx, root)
        if kind == "approval":
            approvals.record(tx, root, id, Decision("expired"))
        else:
            waits.resolve(tx, root, id, "expired", {})
    return tx.now()
