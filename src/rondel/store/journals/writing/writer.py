"""A claimed run's journal, as its driver writes it."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from rondel.common.clock import Steps
from rondel.common.errors import StoreError
from rondel.core.calls.messages import Preamble
from rondel.core.costs.budget import Plan, SpendCap
from rondel.core.ending import end_run
from rondel.core.entries import ApprovalDecided, Entry, LegResumed, LegStarted, RunWaiting
from rondel.core.files import File
from rondel.core.journal import Appender, End
from rondel.core.state import RunState
from rondel.core.waits.agent_pause import AgentPaused
from rondel.store.database import Database
from rondel.store.journals import journal
from rondel.store.journals.journal import RunRef, fence
from rondel.store.journals.waiting import waits
from rondel.store.journals.writing import commit, mailbox
from rondel.store.spend import charges
from rondel.store.transaction import Transaction
from rondel.store.work.leases import Claim

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

_RETRY_SECONDS = 1


class WriteListener(Protocol):
    """One serves a run and all its sub-agents."""

    paused_by: str | None  # The paused agent that one of them has met.

    def said(self, state: RunState, text: str) -> None: ...

    def wrote(self, state: RunState, entries: list[Entry], more_is_due: bool) -> None: ...

    def cannot_write(self, error: StoreError) -> None:
        """May raise, to give up."""


class StoredJournal(Appender):
    """A `Journal`. Every write raises Fenced if the run is no longer this worker's."""

    job = ""  # It is the run itself that writes.

    def __init__(
        self, db: Database, claim: Claim, listener: WriteListener, above: Sequence[str] = ()
    ) -> None:
        super().__init__(claim.state)
        loop = asyncio.get_running_loop()
        self.state.clock = Steps(time.time(), lambda: loop.time())
        self.db = db
        self.claim = claim
        self.listener = listener
        self.above = above  # The agents of the runs that it works for. A pause of any of them stops it.
        self._preambles: list[Preamble] = []
        self._files: dict[str, File] = {}

    @property
    def is_paused(self) -> bool:
        return self.listener.paused_by is not None

    def keep(self, *, preamble: Preamble | None = None, files: Mapping[str, File] | None = None) -> None:
        self._preambles += [preamble] if preamble else []
        self._files.update(files or {})

    def say(self, text: str) -> None:
        if text:
            self.listener.said(self.state, text)

    async def flush(self) -> None:
        if entries := self.unwritten:
            unwritten = commit.Unwritten(entries, self._preambles, self._files, self.state, self.above)
            try:
                due = await self.write(commit.append, unwritten)
            except mailbox.Unread:
                self.withdraw_request()
                raise
            except AgentPaused as paused:
                self.listener.paused_by = paused.agent
                await self._withdraw_starts()
                raise
            self.unwritten, self._preambles, self._files = [], [], {}
            self.listener.wrote(self.state, entries, due)

    async def _withdraw_starts(self) -> None:
        """Stores all but the last entries, which would have started a call, and forgets those."""
        withdrawn = []
        while self.unwritten and commit.starts_work(self.unwritten[-1]):
            withdrawn.append(self.unwritten.pop())
        state = self.state
        state.seq -= len(withdrawn)
        await self.flush()
        await self.write(lambda tx, run, _: charges.release(tx, run, self.job))
        # A workflow's other steps go on in this state, and the run may yet end in it.
        stored = await self.db.read(journal.fold, self.claim.run)
        state.request, state.small_requests = stored.request, stored.small_requests
        for id in (entry.leg for entry in withdrawn if isinstance(entry, LegStarted)):
            vars(state.legs[id]).update(vars(stored.legs[id]))

    async def hold(self, caps: Sequence[SpendCap], plan: Plan[T]) -> T | None:
        def fenced(tx: Transaction, run: RunRef, epoch: int) -> T | None:
            fence(tx, run, epoch)
            return charges.hold(tx, run, self.job, caps, plan, self.state.batch)

        await self.flush()  # The last call is settled first.
        return await self.write(fenced)

    async def wait(self) -> None:
        await self.flush()
        answer = await self.write(commit.wait, [*self.state.waits, *self.state.pauses])
        if isinstance(answer, RunWaiting):
            return self._stored([answer])
        self.take(answer)

    async def look(self) -> None:
        resolved, _ = await self.db.read(
            waits.to_take, self.claim.run, [*self.state.waits, *self.state.pauses]
        )
        self.take(resolved)

    def take(self, resolved: Sequence[waits.Resolved]) -> None:
        for id, status, resolution, at in resolved:
            if pause := self.state.pauses.get(id):
                # A deferred result is journaled only as the leg's result, after redaction and the hooks.
                resolution = {} if pause.kind == "result" else resolution
                self.add(
                    LegResumed(
                        leg=pause.leg, wait=id, via=pause.via, status=status, resolved_at=at, **resolution
                    )
                )
                continue
            asked = self.state.waits[id]
            self.add(
                ApprovalDecided(
                    leg=asked.leg,
                    approval=id,
                    tool=asked.tool,
                    via=asked.via,
                    decision=status,
                    decided_at=at,
                    **resolution,
                )
            )

    async def end(self, how: End) -> None:
        if not any(leg.child for leg in self.state.open_legs):
            return end_run(self, how)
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
