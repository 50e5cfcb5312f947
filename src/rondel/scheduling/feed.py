"""Tells those who follow a run what happens in it. A follower that stops reading slows no one."""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from rondel.core.errors import RondelError, StoreError
from rondel.core.journal import Entry
from rondel.core.state import RunState
from rondel.store.database import Database
from rondel.store.sqlite import Busy

log = logging.getLogger("rondel")


class Delta(NamedTuple):
    seq: int  # Of the request whose reply this is part of.
    text: str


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
        # For each run that is driven here, its current reply so far.
        self._live: dict[str, list[Delta]] = {}
        self._last_trouble = ""

    @contextlib.asynccontextmanager
    async def linked(self, db: Database) -> AsyncIterator[None]:
        """While the runtime is open."""
        yield

    @contextlib.contextmanager
    def watch(self, run_id: str, *, everything: bool) -> Iterator[Watch]:
        watch = Watch(everything=everything)
        watch.stale = everything or run_id not in self._live
        if everything and (so_far := self._live.get(run_id)):
            watch.items.append(Delta(so_far[0].seq, "".join(delta.text for delta in so_far)))
        watches = self._watches.setdefault(run_id, set())
        watches.add(watch)
        try:
            yield watch
        finally:
            watches.discard(watch)
            if not watches:
                del self._watches[run_id]

    def taken(self, run_id: str) -> None:
        self._live[run_id] = []

    def dropped(self, run_id: str) -> None:
        self._live.pop(run_id, None)
        self._make_stale(run_id)

    def said(self, run_id: str, delta: Delta) -> None:
        self._live.get(run_id, []).append(delta)
        for watch in self._watches.get(run_id, ()):
            if watch.everything:
                watch.items.append(delta)
                watch.news.set()

    def wrote(self, state: RunState, entries: list[Entry]) -> None:
        run_id = state.identity.id
        if state.ended:
            self._live.pop(run_id, None)
        elif run_id in self._live:
            self._live[run_id].clear()
        for watch in self._watches.get(run_id, ()):
            if watch.everything:
                watch.items.extend(entries)
            if state.ended:
                watch.ended = state
            watch.stale |= state.status == "waiting"
            if watch.everything or state.status != "running":
                watch.news.set()

    def changed_elsewhere(self) -> None:
        for run_id in self._watches.keys() - self._live.keys():
            self._make_stale(run_id)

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
