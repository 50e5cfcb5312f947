"""A claimed run's journal, as its driver writes it."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from rondel.common.errors import StoreError
from rondel.core.ending import End, end_run
from rondel.core.files import File
from rondel.core.journal import Entry, EntryType
from rondel.core.messages import Preamble
from rondel.core.state import RunState
from rondel.settings.spend import SpendCap
from rondel.store import spend
from rondel.store.database import Database
from rondel.store.journals import commit
from rondel.store.journals.journal import RunRef, fence
from rondel.store.transaction import Transaction
from rondel.store.work.leases import Claim

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

_RETRY_SECONDS = 1


class Listener(Protocol):
    def said(self, state: RunState, text: str) -> None: ...

    def wrote(self, state: RunState, entries: list[Entry], more_is_due: bool) -> None: ...

    def cannot_write(self, error: StoreError) -> None:
        """May raise, to give up."""


class Journal:
    """An entry changes the state at once, and is stored by the next `flush`.

    Flush before anything depends on an entry. Those that nothing separates then share one write.
    Every write raises Fenced if the run is no longer this worker's.
    """

    job = ""  # It is the run itself that writes.

    def __init__(self, db: Database, claim: Claim, listener: Listener) -> None:
        self.db = db
        self.claim = claim
        self.state = claim.state
        self.listener = listener
        self._unwritten: list[Entry] = []
        self._pin: Preamble | None = None
        self._files: dict[str, File] = {}

    def add(self, type: EntryType, data: dict[str, Any], body: dict[str, Any] | None = None) -> Entry:
        self._unwritten.append(entry := self.state.add(type, data, body))
        return entry

    def keep(self, applied: Iterable[Entry]) -> None:
        self._unwritten.extend(applied)

    def keep_preamble(self, pin: Preamble) -> None:
        self._pin = pin

    def keep_files(self, files: dict[str, File]) -> None:
        self._files |= files

    def say(self, text: str) -> None:
        """A piece of the reply, for those who follow the run. It is not stored."""
        if text:
            self.listener.said(self.state, text)

    async def flush(self) -> None:
        if entries := self._unwritten:
            due = await self.write(commit.append, commit.Batch(entries, self._pin, self._files, self.state))
            self._unwritten, self._pin, self._files = [], None, {}
            self.listener.wrote(self.state, entries, due)

    async def hold(self, caps: Sequence[SpendCap], plan: Callable[[Decimal], tuple[T, Decimal]]) -> T | None:
        def fenced(tx: Transaction, run: RunRef, epoch: int) -> T | None:
            fence(tx, run, epoch)
            return spend.hold(tx, run, self.job, caps, plan)

        await self.flush()  # The last call is settled first.
        return await self.write(fenced)

    async def wait(self) -> None:
        """Journals the decisions if all are in. Otherwise the run waits, and is no longer this worker's."""
        await self.flush()
        answer = await self.write(commit.wait, list(self.state.asked))
        if isinstance(answer, Entry):
            return self._stored([answer])
        for id, decision, at in answer:
            asked = self.state.asked[id].data
            where = {name: asked[name] for name in ("leg", "approval", "tool", "via") if name in asked}
            self.add(
                "approval.decided",
                where | {"decision": decision.status, "decided_at": at},
                decision.to_json(),
            )

    async def end(self, how: End) -> None:
        if not any(leg.child for leg in self.state.open_legs):
            return self.keep(end_run(self.state, how))
        # Only the store knows how far the sub-agents got, and what they spent.
        await self.flush()
        _, entries = await self.write(lambda tx, run, epoch: commit.end(tx, run, how, epoch))
        self._stored(entries)

    async def write(
        self,
        work: Callable[Concatenate[Transaction, RunRef, int, Arguments], T],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> T:
        while True:
            try:
                return await self.db.write(work, self.claim.run, self.claim.epoch, *args, **kwargs)
            except StoreError as error:
                # A paid reply or a refund's receipt may be in it, so wait for the disk to have room.
                self.listener.cannot_write(error)
                await asyncio.sleep(_RETRY_SECONDS)

    def _stored(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.state.apply(entry)
        self.listener.wrote(self.state, entries, True)
