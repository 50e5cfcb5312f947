"""A run's rating. It is no entry, because it may come or change while the run's driver writes the journal."""

from datetime import UTC, datetime

from rondel.common.errors import Conflict, NotFound
from rondel.core.feedback import Feedback, Rating
from rondel.store.journals import journal
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape, pack, unpack


def of(tx: Transaction, run: RunRef) -> Feedback | None:
    sql = "SELECT rating, comment, at, by_user FROM feedback WHERE run = ?"
    for rating, comment, at, by_user in tx.execute(sql, (run.n,)):
        return Feedback(rating, comment and unpack(comment), datetime.fromtimestamp(at, UTC), bool(by_user))
    return None


def give(
    tx: Transaction, run: RunRef, rating: Rating | None, comment: str | None, *, by_user: bool = False
) -> None:
    """It takes the place of any before it. With no rating, there is none."""
    # Erasure and retention take this lock too, so no comment can arrive behind them.
    is_kept = tx.lock("SELECT 1 FROM threads WHERE n = ? AND erased_at IS NULL", (run.thread,))
    if not (is_kept and tx.execute("SELECT 1 FROM runs WHERE n = ? AND thread = ?", (run.n, run.thread))):
        raise NotFound(f"There is no run {run.identity.id!r}.")
    if parent := journal.read_first(tx, run).parent:
        raise Conflict(f"{run.identity.id} is a sub-agent's run. Rate the run that it worked for, {parent}.")
    tx.execute("DELETE FROM feedback WHERE run = ?", (run.n,))
    if rating:
        tx.execute(
            "INSERT INTO feedback (run, tenant, rating, comment, at, by_user) VALUES (?, ?, ?, ?, ?, ?)",
            (run.n, escape(run.identity.tenant), rating, comment and pack(comment), tx.now(), int(by_user)),
        )
