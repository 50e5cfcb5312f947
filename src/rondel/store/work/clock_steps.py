"""Keeps work moving when the database's clock is set.

Put back, it would make everything that is due, and every dead worker's lease, wait for the lost time. Put
forward, it would make live workers' leases look as if they had run out.
"""

import time

from rondel.common.clock import SMALLEST_STEP, Steps
from rondel.store.transaction import Transaction

_SETTLING_SECONDS = 2  # By then every live worker has noticed the step, and renewed what it holds.

# Each kind of deadline: its table, its key, the rows that have one, when it was set, and when it falls.
_DEADLINES = (
    ("waits", "n", "status = 'open'", "set_at", "deadline"),
    ("jobs", "n", "due_at IS NOT NULL", "set_at", "due_at"),
    ("runs", "n", "head = 1 AND status = 'running'", "renewed_at", "lease_until"),
    ("workers", "id", "TRUE", "set_at", "alive_until"),
)
_ITS_DELAY = (
    "SELECT min(deadline) FROM waits WHERE root = runs.n AND waits.status = 'open' AND kind = 'timer' "
    "AND seq = 1"
)


class ClockWatch:
    def __init__(self) -> None:
        self._steps: Steps | None = None
        self._settled_at = float("-inf")

    def is_unsettled(self, tx: Transaction) -> bool:
        """Whether the clock was set a moment ago. Meanwhile, no lease can be taken to have run out."""
        self._steps = self._steps or Steps(tx.now(), time.monotonic)
        if self._steps.take(tx.now()):
            self._settled_at = time.monotonic() + _SETTLING_SECONDS
        return time.monotonic() < self._settled_at


def mend(tx: Transaction) -> bool:
    """Starts again from now each deadline that was set at a time still to come. Says whether there was any.

    So none comes early, and any number of workers may do this, at any time. It waits for no locked row.
    """
    now, mended = tx.now(), False
    ahead = now + SMALLEST_STEP
    for table, key, have_one, since, until in _DEADLINES:
        rows = tx.lock(f"SELECT {key} FROM {table} WHERE {have_one} AND {since} > ?", [ahead], wait=False)
        tx.execute_many(
            f"UPDATE {table} SET {until} = {until} - {since} + ?, {since} = ? WHERE {key} = ?",
            [(now, now, one) for (one,) in rows],
        )
        mended |= bool(rows)
    # Only a run that is parked or has an open delay has a reason to be due later.
    late = tx.lock(
        f"SELECT coalesce(({_ITS_DELAY}), ?), n FROM runs "
        "WHERE ended_at IS NULL AND status IN ('queued', 'running') AND paused_by IS NULL "
        f"AND due_at > ? AND due_at > coalesce(({_ITS_DELAY}), 0) + ?",
        (now, ahead, SMALLEST_STEP),
        wait=False,
    )
    tx.execute_many("UPDATE runs SET due_at = ? WHERE n = ?", late)
    return mended or bool(late)
