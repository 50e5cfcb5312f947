"""A thread's queue. Its head is the one run that may be worked on."""

from rondel.store import signals
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction


def lock(tx: Transaction, run: RunRef) -> None:
    """The thread's row and then the run's, always in this order, so that no two transactions deadlock."""
    if tx.dialect == "postgres":  # On SQLite, a write already holds the whole file.
        lock_thread(tx, run.thread)
        tx.lock("SELECT 1 FROM runs WHERE n = ?", (run.n,))


def lock_thread(tx: Transaction, thread: int) -> None:
    tx.lock("SELECT 1 FROM threads WHERE n = ?", (thread,))


def dismiss_driver(tx: Transaction, run: RunRef) -> None:
    """Under Temporal, this change has the run's worker told that the run is being taken from it."""
    if tx.dialect == "postgres":
        tx.execute("UPDATE runs SET worker = NULL WHERE n = ? AND worker IS NOT NULL", (run.n,))


def advance(tx: Transaction, thread: int) -> bool:
    """Gives a thread that has no head to its oldest queued run. Says whether there was one."""
    promoted = tx.execute(
        "UPDATE runs SET head = 1 WHERE n = ("
        "SELECT n FROM runs WHERE thread = ? AND turn IS NULL AND status = 'queued' ORDER BY n LIMIT 1"
        ") AND NOT EXISTS (SELECT 1 FROM runs WHERE thread = ? AND head = 1) RETURNING n",
        (thread, thread),
    )
    if promoted:
        signals.look(tx)
    return bool(promoted)


def step_aside(tx: Transaction, run: RunRef) -> bool:
    """A waiting run holds no worker and no lock, so the person can go on chatting."""
    tx.execute("UPDATE runs SET status = 'waiting', head = 0, lease_until = NULL WHERE n = ?", (run.n,))
    return advance(tx, run.thread)


def come_back(tx: Transaction, run: RunRef) -> bool:
    """Puts a waiting run ahead of every run of its thread that has not started. They are all younger."""
    if waited := tx.execute(
        "UPDATE runs SET status = 'queued', due_at = CASE WHEN due_at < ? THEN due_at ELSE ? END "
        "WHERE n = ? AND status = 'waiting' RETURNING n",
        (tx.now(), tx.now(), run.n),  # The clock may have been put back since it first fell due.
    ):
        tx.execute("UPDATE runs SET head = 0 WHERE thread = ? AND head = 1 AND epoch = 0", (run.thread,))
        advance(tx, run.thread)
    return bool(waited)
