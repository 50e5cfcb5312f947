"""Renews a worker's leases, and takes back the runs of dead workers."""

import contextlib
import threading
import time
from collections.abc import Callable

from rondel.core.errors import StoreError
from rondel.core.ids import new_id
from rondel.store import jobs, leases, workers
from rondel.store.database import Database
from rondel.store.jobs import Job
from rondel.store.leases import Hold, Scope
from rondel.store.transaction import Transaction


class Heartbeat:
    """On a thread of its own, so that a tool which blocks the event loop cannot stop it."""

    def __init__(
        self,
        db: Database,
        lease: float,
        holds: Callable[[], list[Hold]],
        job_holds: Callable[[], list[Job]],
        scope: Callable[[], Scope],
        on_taken_back: Callable[[], None],
    ) -> None:
        self._db = db
        self._lease = lease
        self._holds = holds
        self._job_holds = job_holds
        self._scope = scope
        self._on_taken_back = on_taken_back
        self._id = new_id("wrk")
        self._renewed_at = self._announced_at = 0.0
        self._tick = min(0.25, lease / 5)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="rondel-heartbeat", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        with contextlib.suppress(StoreError):
            if self._announced_at:
                self._db.write_blocking(lambda tx: workers.announce(tx, self._id, [], 0))

    def _beat(self) -> None:
        while not self._stopped.wait(self._tick):
            # A driver that cannot write reports it. Here there is nothing to do but try again.
            with contextlib.suppress(StoreError):
                if self._db.write_blocking(self._transaction):
                    self._on_taken_back()

    def _transaction(self, tx: Transaction) -> bool:
        if time.monotonic() - self._renewed_at >= self._lease / 5:
            leases.renew(tx, self._holds(), self._lease)
            jobs.renew(tx, self._job_holds(), self._lease)
            self._renewed_at = time.monotonic()
        scope = self._scope()
        if scope.threads is None and time.monotonic() - self._announced_at >= self._lease / 2:
            workers.announce(tx, self._id, scope.agents, self._lease)
            self._announced_at = time.monotonic()
        return leases.take_back(tx, scope, grace=2 * self._tick)
