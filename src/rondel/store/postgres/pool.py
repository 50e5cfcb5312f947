"""The threads that run a process's transactions on PostgreSQL."""

import contextlib
import operator
import threading
from collections import deque
from collections.abc import Hashable

from rondel.common.errors import StoreError
from rondel.store.postgres import connection as postgres
from rondel.store.task import CLOSED, Outcome, Task, deliver

WRITERS = 4
READERS = 2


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
            self._server.refuse_if_down(task.given_at)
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
