"""All that the rest of Rondel asks of a scheduler."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple, Protocol

from rondel.core.entries import Identity, RunQueued
from rondel.core.files import File
from rondel.store.journals.writing.submitting import Submitted


class Timers(NamedTuple):
    """For a scheduler that keeps every timer. Each function says in how many seconds it is next due."""

    recurring: Mapping[str, Callable[[], Awaitable[float | None]]]  # A name changes with its settings.
    by_kind: Mapping[str, Callable[[str], Awaitable[float | None]]]  # For a hand-over, given its key.
    on_erasure: Callable[[], None]  # Someone may have been erased.


class Scheduler(Protocol):
    @property
    def slots(self) -> tuple[int, int]:
        """How many runs this process can drive at once, and how many it is driving."""

    async def submit(
        self, who: Identity, queued: RunQueued, key: str | None, attached: Mapping[str, File], stamp: str
    ) -> Submitted:
        """Stores a run, and sees to it that some worker will drive it."""

    def wake(self) -> None:
        """Something was written that may have made work due."""

    def drop(self, n: int) -> None:
        """This run has been ended from outside."""

    async def is_idle(self) -> bool:
        """No run or job of this process's agents is due or held."""

    async def stop(self) -> None:
        """Lets the calls and legs in flight finish, for a while, and then hands every run and job on."""
