"""All that one run saw, read in one transaction, for a replay, a fork or a fixture."""

from itertools import groupby

from rondel.core.entries import Entry, RunHandedOff, RunQueued, RunStarted
from rondel.core.history import Recording
from rondel.core.state import RunState
from rondel.store.journals import files, journal, runs
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import Where
from rondel.store.journals.threads import history
from rondel.store.transaction import Transaction

# The small model's calls and the jobs leave nothing in a request but the pack and the summary.
_BESIDE_THE_RING = ("aside.", "write_back.", "thread.")


def read(tx: Transaction, where: Where) -> Recording:
    run = runs.find(tx, where)
    found = Recording(run.identity, _of_the_ring(journal.read(tx, run)))
    state = found.state
    home: RunRef | None = run
    if state.fork and state.fork.history_of:
        home = runs.child(tx, run, state.fork.history_of)
    if state.shown.preamble:
        found.preamble = journal.read_preamble(tx, run, state.shown.preamble)
    fixed = [entry.preamble for entry in found.entries if isinstance(entry, RunStarted | RunHandedOff)]
    found.earlier_preambles = [journal.read_preamble(tx, run, hash) for hash in dict.fromkeys(fixed[:-1])]
    if home:
        found.turn_entries = _history(tx, home, found.turns)
        found.summary = history.summary(tx, home, state.shown.summary) if state.shown.summary else None
    if wanted := state.images_shown(found.earlier.values()):
        for holder in dict.fromkeys((run, home or run)):
            found.images |= files.read(tx, holder, wanted)
    for leg in state.legs.values():
        if leg.child and runs.child(tx, run, leg.child):
            found.children[leg.child] = read(tx, Where(leg.child))
    return found


def read_to_copy(tx: Transaction, where: Where) -> Recording:
    """With the files that it handed back, which a fork or a retry takes over."""
    found = read(tx, where)
    for one in found.tree():
        one.outputs = files.listed(tx, one.identity.tenant, [label["id"] for label in one.state.outputs])
    return found


def _history(tx: Transaction, run: RunRef, which: range) -> dict[int, list[Entry]]:
    rows = tx.execute(
        f"SELECT turn, {journal.COLUMNS} FROM runs JOIN journal ON journal.run = runs.n "
        "WHERE thread = ? AND turn >= ? AND turn < ? AND type <> 'turn.packed' ORDER BY turn, seq",
        (run.thread, which.start, which.stop),
    )
    return {
        turn: _of_the_ring([journal.entry(*row[1:]) for row in theirs])
        for turn, theirs in groupby(rows, key=lambda row: row[0])
    }


def _of_the_ring(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not entry.type.startswith(_BESIDE_THE_RING)]


def holds_forgotten(tx: Transaction, recording: Recording) -> bool:
    """Whether a fork of it would show a model something that has been forgotten or corrected."""
    state, run = recording.state, runs.find(tx, Where(recording.identity.id))
    home = runs.child(tx, run, state.fork.history_of) if state.fork and state.fork.history_of else run
    # A fork starts as its original did, before anything was shed.
    unshed = [entry for entry in recording.entries if isinstance(entry, RunQueued | RunStarted)]
    return history.forgotten_since(tx, home or run, RunState.fold(recording.identity, unshed)) is not None
