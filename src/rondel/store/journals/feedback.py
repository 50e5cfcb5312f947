"""A run's ratings. They are no entries, since they may change while the run's driver writes the journal."""

from datetime import UTC, datetime

from rondel.common.errors import Conflict, NotFound
from rondel.core.feedback import Feedback, Rater, Rating
from rondel.store.journals import journal
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape, pack, unpack


def of(tx: Transaction, run: RunRef) -> tuple[Feedback, ...]:
    """Its user's first."""
    sql = "SELECT rating, comment, at, by_user FROM feedback WHERE run = ? ORDER BY by_user DESC"
    return tuple(
        Feedback(rating, text and unpack(text), datetime.fromtimestamp(at, UTC), "user" if own else "staff")
        for rating, text, at, own in tx.execute(sql, (run.n,))
    )


def give(tx: Transaction, run: RunRef, by: Rater, rating: Rating | None, comment: str | None) -> None:
    """It takes the place of the same rater's earlier one. With no rating, they have none."""
    # Erasure and retention take this lock too, so no comment can arrive behind them.
    is_kept = tx.lock("SELECT 1 FROM threads WHERE n = ? AND erased_at IS NULL", (run.thread,))
    if not (is_kept and tx.execute("SELECT 1 FROM runs WHERE n = ? AND thread = ?", (run.n, run.thread))):
        raise NotFound(f"There is no run {run.identity.id!r}.")
    if parent := journal.read_first(tx, run).parent:
        raise Conflict(f"{run.identity.id} is a sub-agent's run. Rate the run that it worked for, {parent}.")
    by_user = int(by == "user")
    tx.execute("DELETE FROM feedback WHERE run = ? AND by_user = ?", (run.n, by_user))
    if rating:
        tx.execute(
            "INSERT INTO feedback (run, tenant, rating, comment, at, by_user) VALUES (?, ?, ?, ?, ?, ?)",
            (run.n, escape(run.identity.tenant), rating, comment and pack(comment), tx.now(), by_user),
        )
