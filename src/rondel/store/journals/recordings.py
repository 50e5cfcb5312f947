"""All that one run saw, read in one transaction, for a replay, a fork or a fixture."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from rondel.core.files import File
from rondel.core.journal import Entry, Identity
from rondel.core.messages import Preamble
from rondel.core.state import RunState
from rondel.store.journals import files, history, journal, runs
from rondel.store.journals.history import Summary
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import Where
from rondel.store.transaction import Transaction

# The small model's calls and the jobs leave nothing in a request but the pack and the summary.
_BESIDE_THE_RING = ("aside.", "write_back.", "thread.")
_WITH_TEXT = frozenset(
    {"run.queued", "turn.packed", "model.replied", "leg.finished", "answer.rejected", "run.ended"}
    | {"approval.requested", "approval.decided"}
)


@dataclass
class Recording:
    identity: Identity
    entries: list[Entry]
    pin: Preamble | None = None
    history: dict[int, list[Entry]] = field(default_factory=dict)  # The earlier turns that it was shown.
    summary: Summary | None = None
    images: dict[str, File] = field(default_factory=dict)
    children: dict[str, "Recording"] = field(default_factory=dict)  # Its sub-agents' runs, by id.

    @cached_property
    def state(self) -> RunState:
        return RunState.fold(self.identity, self.entries)

    @cached_property
    def earlier(self) -> dict[int, RunState]:
        return {turn: RunState.fold(self.identity, entries) for turn, entries in self.history.items()}

    @property
    def turns(self) -> range:
        """As they were pinned, before any were shed."""
        started = self.of_type("run.started")
        return range(*started[0].data["turns"]) if started else range(0)

    def of_type(self, type: str) -> list[Entry]:
        return [entry for entry in self.entries if entry.type == type]

    def tree(self) -> Iterator["Recording"]:
        yield self
        for child in self.children.values():
            yield from child.tree()

    def gap(self) -> str | None:
        """What erasure or retention has taken since the run saw it."""
        if _is_blanked(self.entries):
            return "its text"
        blank_then = sum(entry.data.get("blank", 0) for entry in self.of_type("run.started"))
        if sum(not _is_blanked(turn) for turn in self.history.values()) < len(self.turns) - blank_then:
            return "an earlier turn of its thread"
        if self.state.summary and not self.summary:
            return "the summary of its thread"
        if not self.images.keys() >= set(self.state.images_shown(self.earlier.values())):
            return "an image that it was shown"
        if any(child.gap() for child in self.children.values()):
            return "the text of a sub-agent's run"
        return None


def read(tx: Transaction, where: Where) -> Recording:
    run = runs.find(tx, where)
    found = Recording(run.identity, _of_the_ring(journal.read(tx, run)))
    state = found.state
    home: RunRef | None = run
    if state.fork and state.fork.history_of:
        home = runs.child(tx, run, state.fork.history_of)
    if state.pin:
        found.pin = journal.read_preamble(tx, run, state.pin)
    if home:
        found.history = _history(tx, home, found.turns)
        found.summary = history.summary(tx, home, state.summary) if state.summary else None
    if wanted := state.images_shown(found.earlier.values()):
        for holder in dict.fromkeys((run, home or run)):
            found.images |= files.read(tx, holder, wanted)
    for leg in (leg for one in state.passes for leg in one.legs):
        if leg.child and runs.child(tx, run, leg.child):
            found.children[leg.child] = read(tx, Where(leg.child))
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


def _is_blanked(entries: list[Entry]) -> bool:
    return any(entry.body is None and entry.type in _WITH_TEXT for entry in entries)
