"""Connections for reads that may take long, so that no other read waits for them."""

import queue
from concurrent.futures import ThreadPoolExecutor

from rondel.common.errors import StoreError
from rondel.store.sqlite import connection as sqlite
from rondel.store.sqlite.thread import explained
from rondel.store.task import CLOSED, Outcome, Task, deliver


class Readers:
    """Each is opened when it is first needed."""

    def __init__(self, path: str, size: int) -> None:
        self._path = path
        self._threads = ThreadPoolExecutor(size, "rondel-store")
        self._idle: queue.SimpleQueue[sqlite.SqliteConnection] = queue.SimpleQueue()

    def put(self, task: Task) -> None:
        try:
            self._threads.submit(lambda: deliver([self._outcome(task)]))
        except RuntimeError:
            raise StoreError(CLOSED) from None

    def close(self) -> None:
        self._threads.shutdown()
        while not self._idle.empty():
            self._idle.get().close()

    def _outcome(self, task: Task) -> Outcome:
        if task.future.cancelled():
            return task, None, None
        try:
            connection = self._take()
            try:
                with connection.transaction(write=False):
                    return task, task.work(connection), None
            finally:
                self._idle.put(connection)
        except Exception as error:
            return task, None, explained(self._path, error)

    def _take(self) -> sqlite.SqliteConnection:
        try:
            return self._idle.get_nowait()
        except queue.Empty:
            return sqlite.connect(self._path, migrate=False)
