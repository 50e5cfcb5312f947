"""Tells those who follow a run what happens in it. A follower that stops reading slows no one."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from typing import TYPE_CHECKING

from rondel.common.errors import RondelError, StoreError
from rondel.core.entries import Entry
from rondel.core.state import RunState
from rondel.live.pacing import Sweep
from rondel.live.relay import Delta as Delta
from rondel.live.relay import LiveReply, Relay
from rondel.store import address
from rondel.store.database import Database
from rondel.store.journals import journal
from rondel.store.transaction import Busy

if TYPE_CHECKING:
    from rondel.live.valkey.connection import Valkey

log = logging.getLogger("rondel")

_RETRY_SECONDS = 1
_HEARING_SECONDS = 0.5
_MOST_HELD = 2_000
_GONE = 0, "gone"


class Watch:
    def __init__(self, *, everything: bool) -> None:
        self.everything = everything  # Otherwise only the end matters.
        self.items: deque[Entry | Delta] = deque()
        self.stale = False  # The journal may hold entries that were not passed on.
        self.ended: RunState | None = None
        self.error: RondelError | None = None
        self.news = asyncio.Event()

    async def next_news(self) -> None:
        await self.news.wait()
        self.news.clear()
        if self.error and not self.ended:
            raise self.error


class Feed:
    def __init__(self) -> None:
        self._watches: dict[str, set[Watch]] = {}
        self._live: dict[str, LiveReply] = {}  # The runs that are driven here.
        self._seen: dict[str, int] = {}  # For those followed and driven elsewhere, the last entry known of.
        self.held: deque[str] = deque(maxlen=_MOST_HELD)  # Runs that this process's code does not fit.
        self._relay: Relay | None = None
        self._on_work: Callable[[str | None], None] | None = None
        self._changed = asyncio.Event()
        self._sweep = Sweep(self._changed.set)
        self._last_trouble = ""

    @contextlib.asynccontextmanager
    async def linked(self, db: Database, valkey: "Valkey | None") -> AsyncIterator[None]:
        """While the runtime is open."""
        self._relay = relay = Relay(db.path, valkey, self) if address.is_postgres(db.path) else None
        self._changed = asyncio.Event()
        self._sweep = Sweep(self._changed.set)
        comparing = asyncio.create_task(self._compare_when_changed(db))
        try:
            yield
        finally:
            self._relay = self._on_work = None
            self._sweep.cancel()
            comparing.cancel()
            await asyncio.wait([comparing])
            if relay:
                await relay.close()

    def serve(self, on_work: Callable[[str | None], None]) -> bool:
        """Whether signals will say when there is work: with an agent's name, that a run of its is due."""
        self._on_work = on_work
        if self._relay:
            self._relay.start(works=True)
        return self._relay is not None

    @contextlib.contextmanager
    def watch(self, run_id: str, *, everything: bool) -> Iterator[Watch]:
        watch = Watch(everything=everything)
        watch.stale = everything or run_id not in self._live
        reply = self._live.get(run_id) or (self._relay and self._relay.heard_of(run_id))
        if everything and reply and reply.size:
            watch.items.append(reply.so_far())
        watches = self._watches.setdefault(run_id, set())
        watches.add(watch)
        try:
            self._tell_workers(run_id)
            yield watch
        finally:
            watches.discard(watch)
            if not watches:
                del self._watches[run_id]
                self._seen.pop(run_id, None)
            self._tell_workers(run_id)

    def _tell_workers(self, run_id: str) -> None:
        if self._relay:
            watches = () if run_id in self._live else self._watches.get(run_id, ())
            self._relay.want(run_id, any(watch.everything for watch in watches) if watches else None)

    def taken(self, run_id: str) -> None:
        self._live[run_id] = LiveReply()
        self._tell_workers(run_id)

    def dropped(self, run_id: str, *, abruptly: bool = False) -> None:
        # A driver that was stopped just as its run began to wait has not told other processes so.
        if abruptly and self._relay:
            self._relay.wrote(run_id, 0, at_rest=True)
        if self._live.pop(run_id, None):
            self._tell_workers(run_id)
        self._make_stale(run_id)

    def said(self, run_id: str, delta: Delta) -> None:
        if reply := self._live.get(run_id):
            reply.add(delta)
            if self._relay:
                self._relay.said(run_id, delta, reply.size - len(delta.text))
        self.heard(run_id, delta)

    def wrote(self, state: RunState, entries: list[Entry]) -> None:
        run_id = state.identity.id
        if state.ended:
            self._live.pop(run_id, None)
        elif run_id in self._live:
            self._live[run_id] = LiveReply()
        if self._relay:
            self._relay.wrote(run_id, state.seq, at_rest=state.status != "running")
        for watch in self._watches.get(run_id, ()):
            if watch.everything:
                watch.items.extend(entries)
            if state.ended:
                watch.ended = state
            watch.stale |= state.status == "waiting"
            if watch.everything or state.status != "running":
                watch.news.set()

    def heard(self, run_id: str, delta: Delta) -> None:
        for watch in self._watches.get(run_id, ()):
            if watch.everything:
                watch.items.append(delta)
                watch.news.set()

    def moved(self, run_id: str, seq: int | None) -> None:
        if seq and run_id in self._watches:
            self._seen[run_id] = seq
        self._make_stale(run_id)

    def work(self, agent: str | None) -> None:
        if self._on_work:
            self._on_work(agent)

    def rejoined(self) -> None:
        self._changed.set()
        self.work(None)

    def reply_of(self, run_id: str) -> LiveReply | None:
        return self._live.get(run_id)

    def text_so_far(self, run_id: str) -> str | None:
        """Of the reply that is being written, as far as this process has heard it."""
        reply = self._live.get(run_id) or (self._relay and self._relay.heard_of(run_id))
        return reply.so_far().text if reply and reply.size else None

    @contextlib.asynccontextmanager
    async def hearing(self, run_id: str) -> AsyncIterator[None]:
        """Asks for the text so far, if only another process has it, and waits a moment for it to come."""
        if not self._relay or run_id in self._live or self._relay.heard_of(run_id):
            yield
            return
        with self.watch(run_id, everything=True) as watch:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_HEARING_SECONDS):
                    while not self.text_so_far(run_id):
                        await watch.next_news()
            yield

    def changed_elsewhere(self) -> None:
        """Something was written. On PostgreSQL this only makes up for news that was lost, so it can wait."""
        if self._relay:
            self._sweep.ask()
        else:
            self._changed.set()

    async def _compare_when_changed(self, db: Database) -> None:
        """One query for all followers, and only those whose runs have moved are woken."""
        while await self._changed.wait():
            self._changed.clear()
            if not (run_ids := list(self._watches.keys() - self._live.keys())):
                continue
            try:
                found = await db.read(journal.progress, run_ids)
            except StoreError as error:
                for run_id in () if isinstance(error, Busy) else run_ids:
                    self.fail(error, run_id)
                await asyncio.sleep(_RETRY_SECONDS)
                self._changed.set()
                continue
            for run_id in run_ids:
                seq, status = found.get(run_id, _GONE)
                watches = self._watches.get(run_id, ())
                matters = status not in ("queued", "running") or any(one.everything for one in watches)
                if matters and seq != self._seen.get(run_id):
                    self.moved(run_id, seq)

    def fail(self, error: RondelError, run_id: str | None = None) -> bool:
        """Raises the error in those who follow this run, or any run. Says whether there were any."""
        run_ids = self._watches if run_id is None else [run_id]
        watches = [watch for one in run_ids for watch in self._watches.get(one, ())]
        for watch in watches:
            watch.error = error
            watch.news.set()
        return bool(watches)

    def trouble(self, error: StoreError, run_id: str | None = None) -> None:
        """The worker keeps trying, so each trouble is reported once: to followers, or else to the log."""
        told = not isinstance(error, Busy) and self.fail(error, run_id)
        if not told and str(error) != self._last_trouble:
            log.error("%s", error)
        self._last_trouble = str(error)

    def _make_stale(self, run_id: str) -> None:
        for watch in self._watches.get(run_id, ()):
            watch.stale = True
            watch.news.set()
