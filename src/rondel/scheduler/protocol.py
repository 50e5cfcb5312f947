"""All that the rest of Rondel asks of a scheduler."""

from collections.abc import Mapping
from typing import Protocol

from rondel.core.entries import Identity, RunQueued
from rondel.core.files import File
from rondel.store.journals.runs import Submitted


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
