"""A thread's history. It is no copy: it is the journals of the thread's earlier runs."""

import json
from itertools import groupby
from typing import NamedTuple

from rondel.core.state import RunState
from rondel.store.journals import journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, unpack

_MOST_PENDING = 5
# A later turn is shown no pack and no aside, so they are not read.
_UNREAD = "'turn.packed', 'aside.requested', 'aside.replied', 'aside.failed', 'thread.summarised'"


class Summary(NamedTuple):
    place: tuple[int, int]  # The run and the seq of its entry.
    since: float  # When the oldest turn in it was sent.
    text: str
    covers: int = 0  # It stands for the turns before this one.


def turns(tx: Transaction, run: RunRef, which: range) -> dict[int, RunState]:
    rows = tx.execute(
        f"SELECT turn, id, {journal.COLUMNS} FROM runs JOIN journal ON journal.run = runs.n "
        f"WHERE thread = ? AND turn >= ? AND turn < ? AND type NOT IN ({_UNREAD}) ORDER BY turn, seq",
        (run.thread, which.start, which.stop),
    )
    return {
        turn: RunState.fold(run.identity._replace(id=run_id), (journal.entry(*row[2:]) for row in theirs))
        for (turn, run_id), theirs in groupby(rows, key=lambda row: (row[0], row[1]))
    }


def unfolded(tx: Transaction, run: RunRef) -> range:
    """The turns that the thread's next run would be shown."""
    return range(*tx.execute("SELECT first_turn, next_turn FROM threads WHERE n = ?", (run.thread,))[0])


def summary(tx: Transaction, run: RunRef, place: tuple[int, int] | None = None) -> Summary | None:
    """The thread's latest, or the one at `place`."""
    place = place or tx.execute("SELECT summary_run, summary_seq FROM threads WHERE n = ?", (run.thread,))[0]
    rows = tx.execute("SELECT data, body FROM journal WHERE run = ? AND seq = ? AND body IS NOT NULL", place)
    if not rows:
        return None
    data = json.loads(rows[0][0])
    return Summary(place, data["since"], unpack(rows[0][1])["text"], data["first_turn"])


def fold(tx: Transaction, run: RunRef, first_turn: int, seq: int) -> None:
    """The summary at this place in the run's journal stands for the turns before `first_turn`."""
    tx.execute(
        "UPDATE threads SET first_turn = CASE WHEN first_turn < ? THEN ? ELSE first_turn END, "
        "summary_run = ?, summary_seq = ? WHERE n = ?",
        (first_turn, first_turn, run.n, seq, run.thread),
    )


def waiting(tx: Transaction, run: RunRef) -> list[RunState]:
    """The thread's newest runs that wait for a person."""
    rows = tx.execute(
        "SELECT id FROM runs WHERE thread = ? AND turn IS NULL AND status = 'waiting' "
        "ORDER BY n DESC LIMIT ?",
        (run.thread, _MOST_PENDING),
    )
    return [runs.get(tx, runs.Where(id)) for [id] in rows]
