"""A thread's history. It is no copy: it is the journals of the thread's earlier runs."""

import json
from collections.abc import Sequence
from itertools import groupby

from rondel.core.entries import ContextShed, Identity
from rondel.core.history import History, Summary
from rondel.core.state import RunState
from rondel.core.withheld import NOTHING, without
from rondel.store.journals import files, journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.journals.threads import withheld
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
    attached = files.read(tx, run, images) if images else {}
    if state.started:
        return History(earlier, found, attached, preambles)
    extents = list(withheld.of_turns(tx, run, which).items())
    is_void = bool(which.start) and not found and summary_is_void(tx, run)
    return History(earlier, found, attached, preambles, extents, is_void)


def forgotten_since(tx: Transaction, run: RunRef, state: RunState) -> ContextShed | None:
    """What a run that has started may no longer be shown. `run` is on the thread of its earlier turns."""
    shown = state.shown
    extents = withheld.of_turns(tx, run, shown.turns).items()
    since = state.passes[shown.memories_from :]
    may_hold = shown.memories_from is None or any(
        leg.call.name == "forget" for one in since for leg in one.legs
    )
    shed = ContextShed(
        why="forgotten",
        first_turn=shown.turns.start,
        passes=shown.shed_passes,
        withheld=[[turn, extent] for turn, extent in extents if extent > shown.withheld.get(turn, NOTHING)],
        summary=bool(shown.summary)
        and not shown.summary_withheld
        and summary_is_void(tx, run, shown.summary),
        memories=may_hold and withheld.of_run(tx, state.identity) > NOTHING,
    )
    return shed if shed.withheld or shed.summary or shed.memories else None


def current_summary(tx: Transaction, run: RunRef) -> Summary | None:
    found = summary(tx, run)
    is_sound = found and found.since > unmarked_until(tx, run.identity) and not summary_is_void(tx, run)
    return found if is_sound else None


def summary_is_void(tx: Transaction, run: RunRef, place: Sequence[int] | None = None) -> bool:
    """Nothing tells which of a summary's words came from a turn that is now withheld, so all of it goes."""
    if not (run.identity.user and (row := _summary_row(tx, run, place))):
        return False
    data = json.loads(row[1])
    return bool(withheld.total(tx, run, data["first_turn"]) > data.get("withheld", 0))


def unmarked_until(tx: Transaction, who: Identity) -> float:
    """Any of the person's turns up to this time may hold something forgotten, without a mark to say so."""
    sql = 'SELECT unmarked_until FROM people WHERE tenant = ? AND "user" = ?'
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
    if not (row := _summary_row(tx, run, place)):
        return None
    data = json.loads(row[1])
    text, sources = unpack(row[2])["text"], data.get("sources", ())
    return Summary(row[0], data["since"], text, data["first_turn"], sources, data.get("partial", False))


def _summary_row(
    tx: Transaction, run: RunRef, place: Sequence[int] | None
) -> tuple[Sequence[int], str, bytes] | None:
    place = place or tx.execute("SELECT summary_run, summary_seq FROM threads WHERE n = ?", (run.thread,))[0]
    rows = tx.execute("SELECT data, body FROM journal WHERE run = ? AND seq = ? AND body IS NOT NULL", place)
    return (place, rows[0][0], rows[0][1]) if rows else None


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
    found = [runs.get(tx, runs.Where(id)) for [id] in rows]
    return [without(one, withheld.of_run(tx, one.identity)) for one in found]
