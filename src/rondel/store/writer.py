"""A claimed run's journal, as its driver writes it."""

import asyncio
from collections.abc import Iterable
from typing import Any, Protocol

from rondel.core.errors import StoreError
from rondel.core.journal import Entry, EntryType
from rondel.core.messages import Pin
from rondel.store import runs
from rondel.store.database import Database
from rondel.store.leases import Claim

_RETRY_SECONDS = 1


class Listener(Protocol):
    def wrote(self, entries: list[Entry], next_is_due: bool) -> None: ...

    def cannot_write(self, error: StoreError) -> None:
        """May raise, to give up."""


class Journal:
    """An entry changes the state at once, and is stored by the next `flush`.

    Flush before anything depends on an entry. Those that nothing separates then share one write.
    """

    def __init__(self, db: Database, claim: Claim, listener: Listener) -> None:
        self.state = claim.state
        self._db = db
        self._claim = claim
        self._listener = listener
        self._unwritten: list[Entry] = []
        self._pin: Pin | None = None

    def add(self, type: EntryType, data: dict[str, Any], body: dict[str, Any] | None = None) -> None:
        self._unwritten.append(self.state.add(type, data, body))

    def keep(self, applied: Iterable[Entry]) -> None:
        self._unwritten.extend(applied)

    def keep_pin(self, pin: Pin) -> None:
        self._pin = pin

    async def flush(self) -> None:
        """Raises Fenced if the run is no longer this worker's."""
        run, epoch = self._claim.run, self._claim.epoch
        while entries := self._unwritten:
            ended = self.state if self.state.ended else None
            try:
                next_is_due = await self._db.write(runs.append, run, epoch, entries, self._pin, ended)
            except StoreError as error:
                # A paid reply or a refund's receipt may be among these, so wait for the disk to have room.
                self._listener.cannot_write(error)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._unwritten, self._pin = [], None
                self._listener.wrote(entries, next_is_due)
