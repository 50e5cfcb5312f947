"""A thread that runs transactions on SQLite. Writes that arrive together share one commit."""

import contextlib
import json
import queue
import sqlite3
import threading
import time
from collections.abc import Callable

from rondel.common.errors import RondelError, StoreError
from rondel.store.sqlite import connection as sqlite
from rondel.store.task import CLOSED, Outcome, Task, deliver
from rondel.store.transaction import Busy

_POLL_SECONDS = 0.05
_LARGEST_BATCH = 500


class TransactionThread:
    """A thread and its connection. The one with `on_change` is the one that writes."""

    def __init__(self, connection: sqlite.SqliteConnection, on_change: Callable[[], None] | None) -> None:
        self.connection = connection
        self._on_change = on_change
        self._version = connection.pragma("data_version")
        self._polled_at = 0.0
        self._tasks: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._closed = False
        self._closing = threading.Lock()
        self._thread = threading.Thread(target=self._serve, name="rondel-store", daemon=True)
        self._thread.start()

    def put(self, task: Task) -> None:
        with self._closing:
            if self._closed:
                raise StoreError(CLOSED)
            self._tasks.put(task)

    def close(self) -> None:
        with self._closing:
            self._closed = True
            self._tasks.put(None)
        self._thread.join()

    def _serve(self) -> None:
        while (batch := self._next_batch()) is not None:
            if batch:
                deliver(self._commit(batch))
            self._poll()
        self.connection.close()

    def _next_batch(self) -> list[Task] | None:
        """Empty if it is only time to poll, and None once the thread is to end."""
        try:
            task = self._tasks.get(timeout=_POLL_SECONDS if self._on_change else None)
        except queue.Empty:
            return []
        batch = []
        while task:
            batch.append(task)
            if self._tasks.empty() or len(batch) == _LARGEST_BATCH:
                return batch
            task = self._tasks.get()
        self._tasks.put(None)  # The end comes after this batch.
        return batch or None

    def _commit(self, batch: list[Task]) -> list[Outcome]:
        try:
            with self.connection.transaction(write=self._on_change is not None):
                if len(batch) == 1:
                    return [(batch[0], batch[0].work(self.connection), None)]
                return [self._attempt(task) for task in batch]
        except Exception as error:
            if len(batch) > 1 and not isinstance(self._explain(error), Busy):
                # A task that refuses halfway, or is too large for the disk, must not fail the others.
                half = len(batch) // 2
                return self._commit(batch[:half]) + self._commit(batch[half:])
            return [(task, None, self._explain(error)) for task in batch]

    def _attempt(self, task: Task) -> Outcome:
        """Most refusals come before any change, and so leave nothing to undo in the shared transaction."""
        before = self.connection.rows_changed
        try:
            return task, task.work(self.connection), None
        except RondelError as refusal:
            if self.connection.rows_changed != before:
                raise
            return task, None, refusal

    def _explain(self, error: Exception) -> Exception:
        return explained(self.connection.path, error)

    def _poll(self) -> None:
        if self._on_change is None or time.monotonic() - self._polled_at < _POLL_SECONDS / 2:
            return
        self._polled_at = time.monotonic()
        # The next real task reports a broken database to someone who can act on it.
        with contextlib.suppress(sqlite3.Error):
            before, self._version = self._version, self.connection.pragma("data_version")
            if self._version != before:
                self._on_change()


def explained(path: str, error: Exception) -> Exception:
    if isinstance(error, sqlite3.Error):
        return sqlite.explain(path, error)
    if isinstance(error, json.JSONDecodeError | UnicodeDecodeError):
        return sqlite.corrupt(path, "a journal entry is unreadable")
    return error
