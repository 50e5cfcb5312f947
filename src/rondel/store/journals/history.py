"""A thread's history. It is no copy: it is the journals of the thread's earlier runs."""

import json
from collections.abc import Sequence
from itertools import groupby

from rondel.core.entries import Identity
from rondel.core.history import History, Summary
from rondel.core.state import RunState
from rondel.store.journals import files, journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape, unpack

_MOST_PENDING = 5
# A later turn is shown no pack and no call of the small model, so they are not read.
_UNREAD = "'turn.packed', 'aside.requested', 'aside.replied', 'aside.failed', 'thread.summarised'"


def read(tx: Transaction, run: RunRef, state: RunState, which: range) -> History:
    """For a run that has not started, with the thread's summary as it stands."""
    found, shown = None, state.shown
    if shown.summary:
        found = summary(tx, run, shown.summary)
    elif not state.started and which.start:
        found = current_summary(tx, run)
    earlier = turns(tx, run, which)
    images = state.images_shown(earlier.values())
    preambles = {shown.preamble: journal.read_preamble(tx, run, shown.preamble)} if shown.preamble else {}
    return History(earlier, found, files.read(tx, run, images) if images else {}, preambles)


def current_summary(tx: Transaction, run: RunRef) -> Summary | None:
    """Nothing tells which of a summary's words came from a forgotten fact, so a forget voids all of it."""
    found = summary(tx, run)
    return found if found and found.since > forgot_at(tx, run.identity) else None


def forgot_at(tx: Transaction, who: Identity) -> float:
    """When this person last had something forgotten, or 0."""
    sql = 'SELECT forgot_at FROM people WHERE tenant = ? AND "user" = ?'
    found = tx.execute(sql, (escape(who.tenant), escape(who.user))) if who.user else None
    return float(found[0][0]) if found else 0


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


def summary(tx: Transaction, run: RunRef, place: Sequence[int] | None = None) -> Summary | None:
    """The thread's latest, or the one at `place`."""
    place = place or tx.execute("SELECT summary_run, summary_seq FROM threads WHERE n = ?", (run.thread,))[0]
    rows = tx.execute("SELECT data, body FROM journal WHERE run = ? AND seq = ? AND body IS NOT NULL", place)
    if not rows:
        return None
    data = json.loads(rows[0][0])
    return Summary(
        place, data["since"], unpack(rows[0][1])["text"], data["first_turn"], data.get("sources", ())
    )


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
