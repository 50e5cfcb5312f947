"""What a run is shown of other runs, and all that one run saw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rondel.core.calls.messages import Preamble
from rondel.core.entries import Entry, Identity, RunStarted
from rondel.core.files import File
from rondel.core.journal import E
from rondel.core.state import RunState, replaced_turns
from rondel.core.withheld import as_shown


class Summary(NamedTuple):
    place: Sequence[int]  # The run and the seq of its entry.
    since: float  # When the oldest turn in it was sent.
    text: str
    covers: int = 0  # It stands for the turns before this one.
    sources: Sequence[str] = ()  # Of the untrusted text in those turns.
    partial: bool = False  # Some of those turns were dropped without being summarised.


class History(NamedTuple):
    """What a run's `Shown` refers to, and its own journal does not hold."""

    turns: dict[int, RunState]
    summary: Summary | None
    images: dict[str, File]  # Those attached to any of the turns, and those in this run's own results.
    preambles: dict[str, Preamble]
    withheld: Sequence[Sequence[int]] = ()  # For a run that is to start: see `RunStarted`.
    summary_is_void: bool = False  # A forget has touched it, and it is to be written anew.

    def shown_to(self, state: RunState) -> dict[int, RunState]:
        """The turns that the run may see, without what has been forgotten."""
        replaced = replaced_turns(self.turns.values()).union(state.retried_turns)
        return {
            at: turn
            for at, turn in as_shown(self.turns, state.shown.withheld).items()
            if at in state.shown.turns and at not in replaced and turn.input is not None
        }


@dataclass
class Recording:
    """All that one run saw and did. A replay, a fork, a retry or a fixture is made from it."""

    identity: Identity
    entries: list[Entry]
    preamble: Preamble | None = None
    turn_entries: dict[int, list[Entry]] = field(default_factory=dict)  # Of the earlier turns that it saw.
    summary: Summary | None = None
    images: dict[str, File] = field(default_factory=dict)
    children: dict[str, "Recording"] = field(default_factory=dict)  # Its sub-agents' runs, by id.
    earlier_preambles: list[Preamble] = field(default_factory=list)  # Of the agents that handed it off.
    outputs: dict[str, File] = field(default_factory=dict)  # Read only for a run that is to copy them.

    @cached_property
    def state(self) -> RunState:
        return RunState.fold(self.identity, self.entries)

    @cached_property
    def earlier(self) -> dict[int, RunState]:
        return {turn: RunState.fold(self.identity, entries) for turn, entries in self.turn_entries.items()}

    def history(self) -> History:
        preambles = {one.hash: one for one in self.earlier_preambles}
        preambles |= {self.state.shown.preamble or "": self.preamble} if self.preamble else {}
        withheld = next((started.withheld for started in self.of_kind(RunStarted)), ())
        return History(self.earlier, self.summary, dict(self.images), preambles, withheld)

    @property
    def turns(self) -> range:
        """As they were at the start, before any were shed."""
        return next((started.turns for started in self.of_kind(RunStarted)), range(0))

    def of_kind(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    def tree(self) -> Iterator["Recording"]:
        yield self
        for child in self.children.values():
            yield from child.tree()

    def gap(self) -> str | None:
        """What erasure or retention has taken since the run saw it."""
        if _is_erased(self.entries):
            return "its text"
        blank_then = sum(started.blank for started in self.of_kind(RunStarted))
        if sum(not _is_erased(turn) for turn in self.turn_entries.values()) < len(self.turns) - blank_then:
            return "an earlier turn of its thread"
        if self.state.shown.summary and not self.summary:
            return "the summary of its thread"
        if not self.images.keys() >= set(self.state.images_shown(self.earlier.values())):
            return "an image that it was shown"
        turns = (self.state, *self.earlier.values())
        later = (file for turn in turns for one in turn.mid_run for file in one.get("files", ()))
        if any(file.get("erased") for file in (*later, *(file for turn in turns for file in turn.files))):
            return "a message that it was shown"
        if any(child.gap() for child in self.children.values()):
            return "the text of a sub-agent's run"
        return None


def _is_erased(entries: list[Entry]) -> bool:
    return any(entry.erased for entry in entries)
