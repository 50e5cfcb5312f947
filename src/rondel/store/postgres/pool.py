"""The threads that run a process's transactions on PostgreSQL, and the one that hears of other processes'."""

import contextlib
import operator
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable, Hashable

from rondel.common.errors import StoreError
from rondel.store.postgres import connection as postgres
from rondel.store.task import CLOSED, Outcome, Task, deliver

WRITERS = 4
READERS = 2

_QUIET_SECONDS = 5
_RECONNECT_SECONDS = 0.5


class Pool:
    """Tasks with the same `order` run one at a time, in the order given. Threads start as needed."""

    def __init__(self, server: postgres.Connector, size: int, *, write: bool) -> None:
        self._server = server
        self._size = size
        self._write = write
        self._guard = threading.Lock()
        self._ready: deque[Task] = deque()
        self._behind: dict[Hashable, deque[Task]] = {}
        self._unsure: dict[Hashable, tuple[Task, postgres.Unsure]] = {}
        self._threads: list[threading.Thread] = []
        self._resting: list[threading.Lock] = []
        self._closed = False

    def put(self, task: Task) -> None:
        with self._guard:
            if self._closed:
                raise StoreError(CLOSED)
            if task.order in self._behind:
                return self._behind[task.order].append(task)
            if task.order is not None:
                self._behind[task.order] = deque()
            self._ready.append(task)
            if self._resting:
                self._resting.pop().release()  # The latest thread to rest, so a quiet process uses few.
            elif len(self._threads) < self._size:
                self._threads.append(threading.Thread(target=self._serve, name="rondel-store", daemon=True))
                self._threads[-1].start()

    def close(self) -> None:
        with self._guard:
            self._closed = True
            while self._resting:
                self._resting.pop().release()
        for thread in self._threads:
            thread.join()

    def _serve(self) -> None:
        bell = threading.Lock()
        bell.acquire()
        done: list[Outcome] = []
        with contextlib.closing(postgres.ThreadSession(self._server)) as session:
            while True:
                with self._guard:
                    if done and (order := done[0][0].order) is not None:
                        if self._behind[order]:
                            self._ready.append(self._behind[order].popleft())
                        else:
                            del self._behind[order]
                    task = self._ready.popleft() if self._ready else None
                    if rests := not task and not self._closed:
                        self._resting.append(bell)
                    # Here, so that answers keep their order and a caller's next task finds this thread free.
                    deliver(done)
                done = [self._outcome(session, task)] if task else []
                if rests:
                    bell.acquire()
                elif not task:
                    return

    def _outcome(self, session: postgres.ThreadSession, task: Task) -> Outcome:
        try:
            # A run's write that is tried again after an outage may have been stored the first time.
            if task.order in self._unsure:
                earlier, unsure = self._unsure[task.order]
                committed = session.settle(unsure)
                del self._unsure[task.order]
                if committed and _same(earlier, task):
                    return task, unsure.value, None
            return task, session.run(task.work, write=self._write), None
        except Exception as error:
            if isinstance(error, postgres.Unsure) and task.order is not None:
                self._unsure.setdefault(task.order, (task, error))
            return task, None, error


def _same(one: Task, other: Task) -> bool:
    return len(one.call) == len(other.call) and all(map(operator.is_, one.call, other.call))


class ChangeListener:
    """Calls `on_change` when another process has written, and whenever news of that may have been lost."""

    def __init__(self, server: postgres.Connector, on_change: Callable[[], None]) -> None:
        self._server = server
        self._on_change = on_change
        self._stopped = threading.Event()
        self._alarm, self._bell = socket.socketpair()
        self._listening = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="rondel-listener", daemon=True)
        self._thread.start()
        self._listening.wait()

    def close(self) -> None:
        self._stopped.set()
        self._bell.close()
        self._thread.join()
        self._alarm.close()

    def _serve(self) -> None:
        while not self._stopped.is_set():
            # A transaction reports a server that is down to someone who can act on it.
            with contextlib.suppress(StoreError, postgres.Error):
                self._listen()
            self._listening.set()
            self._stopped.wait(_RECONNECT_SECONDS)

    def _listen(self) -> None:
        with contextlib.closing(self._server.open()) as connection, selectors.DefaultSelector() as selector:
            connection.execute(f'LISTEN "{self._server.url.schema}"'.encode())
            for source in (connection, self._alarm):
                selector.register(source, selectors.EVENT_READ)
            news = self._listening.is_set()
            self._listening.set()
            while not self._stopped.is_set():
                if news:
                    self._on_change()
                # A process may die between its commit and its NOTIFY.
                news = not selector.select(_QUIET_SECONDS)
                news |= bool({one.payload for one in connection.notifies(timeout=0)} - {self._server.id})
