"""All that the ring asks of a journal. store/journals/writing/writer.py is the one that is stored."""

import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from rondel.core.calls.messages import Preamble
from rondel.core.costs.budget import Plan, SpendCap
from rondel.core.entries import Entry, Json, Status
from rondel.core.files import File
from rondel.core.state import RunState

T = TypeVar("T")
E = TypeVar("E", bound=Entry)


class End(NamedTuple):
    status: Status
    reason: str | None = None
    output: Any = None
    error: str | None = None
    flags: tuple[str, ...] = ()
    source: Any = None
    citations: Sequence[Json] = ()
    only_choices: bool = False
    rebuilds: Sequence[str] = ()
    traceback: str | None = None
    partial_output: str | None = None
    agent: str | None = None  # The one whose code ended a run that it had not been given yet.


class Appender:
    """An entry changes the state at once, and waits in `unwritten` until it is stored."""

    def __init__(self, state: RunState) -> None:
        self.state = state
        self.unwritten: list[Entry] = []

    def add(self, entry: E) -> E:
        entry.seq, entry.at = self.state.seq + 1, time.time()
        entry.stepped = self.state.clock.take(entry.at) if self.state.clock else 0
        self.state.apply(entry)
        self.unwritten.append(entry)
        return entry

    def withdraw_request(self) -> None:
        """Undoes the last entry, a model request that was neither stored nor sent."""
        request = self.unwritten.pop()
        assert request is self.state.request
        self.state.seq, self.state.request = request.seq - 1, None


class CallJournal(Protocol):
    """As much of a journal as a model call needs. A job that writes to an ended run has only this."""

    state: RunState
    job: str

    def add(self, entry: E) -> E: ...

    async def flush(self) -> None:
        """Call it before anything depends on an entry. Those that nothing separates share one write.

        Raises AgentPaused, having taken them back, if the last entries start what a pause forbids.
        """

    async def hold(self, caps: Sequence[SpendCap], plan: Plan[T]) -> T | None:
        """Reserves a call under the spend caps and its batch's budget. None while others' are in the way."""


class Journal(CallJournal, Protocol):
    @property
    def is_paused(self) -> bool:
        """Whether this run, or another under the same claim, has met a paused agent."""

    def keep(self, *, preamble: Preamble | None = None, files: Mapping[str, File] | None = None) -> None:
        """What an entry refers to, to be stored with it."""

    def say(self, text: str) -> None:
        """A piece of the reply, for those who follow the run. It is not stored."""

    async def wait(self) -> None:
        """Journals what has been resolved. If the run cannot go on yet, it waits, and leaves its worker."""

    async def look(self) -> None:
        """Journals what has been resolved, and never waits."""

    async def end(self, how: End) -> None: ...
