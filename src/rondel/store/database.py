"""Runs transactions off the event loop. Writes that arrive together share one commit."""

import asyncio
import concurrent.futures
import contextlib
import json
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from rondel.core.errors import RondelError, StoreError
from rondel.store import sqlite
from rondel.store.transaction import Transaction

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

_POLL_SECONDS = 0.05
_LARGEST_BATCH = 500


class _Job(NamedTuple):
    work: Callable[[Transaction], Any]
    future: asyncio.Future[Any] | concurrent.futures.Future[Any]


_Outcome = tuple[_Job, Any, Exception | None]


class Database:
    """A job runs to its end even if its caller is cancelled, and jobs are written in the order given."""

    def __init__(self, path: str, on_change: Callable[[], None] = lambda: None) -> None:
        """Blocks while it opens. `on_change` is called, from a thread, after another process has written."""
        self.path = path
        self._writer = self._reader = _Lane(sqlite.connect(path, migrate=True), on_change)
        if path != sqlite.MEMORY:
            try:
                # Reads get a connection of their own, so that they never wait for the write lock.
                self._reader = _Lane(sqlite.connect(path, migrate=False), None)
            except BaseException:
                self._writer.close()
                raise

    def write(
        self,
        work: Callable[Concatenate[Transaction, Arguments], T],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> asyncio.Future[T]:
        """Resolves once the work is durable."""
        return self._writer.submit(lambda tx: work(tx, *args, **kwargs))

    def read(
        self,
        work: Callable[Concatenate[Transaction, Arguments], T],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> asyncio.Future[T]:
        return self._reader.submit(lambda tx: work(tx, *args, **kwargs))

    def write_blocking(self, work: Callable[[Transaction], T]) -> T:
        """For threads that must not depend on the event loop."""
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._writer.put(_Job(work, future))
        return future.result()

    def close(self) -> None:
        """Blocks until the jobs that were given are done."""
        self._reader.close()
        self._writer.close()


class _Lane:
    """A thread and its connection. The lane that is told of changes is the one that writes."""

    def __init__(self, connection: sqlite.Connection, on_change: Callable[[], None] | None) -> None:
        self.connection = connection
        self._on_change = on_change
        self._version = connection.pragma("data_version")
        self._polled_at = 0.0
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._closed = False
        self._closing = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="rondel-store", daemon=True)
        self._thread.start()

    def submit(self, work: Callable[[Transaction], T]) -> asyncio.Future[T]:
        future = asyncio.get_running_loop().create_future()
        self.put(_Job(work, future))
        return future

    def put(self, job: _Job) -> None:
        with self._closing:
            if self._closed:
                raise StoreError("The database is closed. Use the runtime inside its `async with` block.")
            self._jobs.put(job)

    def close(self) -> None:
        with self._closing:
            self._closed = True
            self._jobs.put(None)
        self._thread.join()

    def _serve(self) -> None:
        closing = False
        while not closing:
            taken: list[_Job | None] = []
            with contextlib.suppress(queue.Empty):
                taken.append(self._jobs.get(timeout=_POLL_SECONDS if self._on_change else None))
                while len(taken) < _LARGEST_BATCH and not self._jobs.empty():
                    taken.append(self._jobs.get())
            closing = None in taken
            if batch := [job for job in taken if job]:
                _deliver(self._commit(batch))
            self._poll()
        self.connection.close()

    def _commit(self, batch: list[_Job]) -> list[_Outcome]:
        try:
            with self.connection.transaction(write=self._on_change is not None):
                if len(batch) == 1:
                    return [(batch[0], batch[0].work(self.connection), None)]
                return [self._attempt(job) for job in batch]
        except Exception as error:
            if len(batch) > 1 and not isinstance(self._explain(error), sqlite.Busy):
                # One job that is too large for the disk, or meets a bad page, must not fail the others.
                return [outcome for job in batch for outcome in self._commit([job])]
            return [(job, None, self._explain(error)) for job in batch]

    def _attempt(self, job: _Job) -> _Outcome:
        """A job that refuses undoes only its own part of the shared transaction."""
        self.connection.execute("SAVEPOINT job")
        try:
            outcome: _Outcome = job, job.work(self.connection), None
        except RondelError as refusal:
            self.connection.execute("ROLLBACK TO job")
            outcome = job, None, refusal
        self.connection.execute("RELEASE job")
        return outcome

    def _explain(self, error: Exception) -> Exception:
        if isinstance(error, sqlite3.Error):
            return sqlite.explain(self.connection.path, error)
        if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
            return sqlite.corrupt(self.connection.path, "a journal entry is unreadable")
        return error

    def _poll(self) -> None:
        if self._on_change is None or time.monotonic() - self._polled_at < _POLL_SECONDS / 2:
            return
        self._polled_at = time.monotonic()
        # The next real job reports a broken database to someone who can act on it.
        with contextlib.suppress(sqlite3.Error):
            before, self._version = self._version, self.connection.pragma("data_version")
            if self._version != before:
                self._on_change()


def _deliver(outcomes: list[_Outcome]) -> None:
    """Wakes each event loop once for the whole batch."""
    by_loop: dict[asyncio.AbstractEventLoop, list[_Outcome]] = {}
    for outcome in outcomes:
        if isinstance(future := outcome[0].future, asyncio.Future):
            by_loop.setdefault(future.get_loop(), []).append(outcome)
        else:
            _resolve([outcome])
    for loop, theirs in by_loop.items():
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_resolve, theirs)


def _resolve(outcomes: list[_Outcome]) -> None:
    for job, value, error in outcomes:
        if job.future.cancelled():
            continue
        if error is None:
            job.future.set_result(value)
        else:
            job.future.set_exception(error)
