"""Renews a worker's leases, and takes back the runs of dead workers."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable

from rondel.common.errors import StoreError
from rondel.store.database import Database
from rondel.store.transaction import Transaction
from rondel.store.work import clock_steps, jobs, leases, workers
from rondel.store.work.jobs import Job
from rondel.store.work.leases import Hold, Scope

log = logging.getLogger("rondel")

_STALL_SECONDS = 1
_LONGEST_TRUCE = 3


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
        id: str,
    ) -> None:
        self._db = db
        self._lease = lease
        self._holds = holds
        self._job_holds = job_holds
        self._scope = scope
        self._on_taken_back = on_taken_back
        self._id = id
        self._renewed_at = self._announced_at = self._truce_until = float("-inf")
        self._beat_at = time.monotonic()
        self._missed: set[Hold] = set()
        self._clock = clock_steps.ClockWatch()
        self._tick = min(0.25, lease / 5)
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="rondel-heartbeat", daemon=True)
        self._thread.start()

    def join(self, tx: Transaction) -> None:
        """Before the worker's first claim. The clock may have been put back while no worker ran."""
        self._clock.is_unsettled(tx)
        clock_steps.mend(tx)
        self._announce(tx)

    def _announce(self, tx: Transaction) -> None:
        workers.announce(tx, self._id, self._scope().agents, self._lease)

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        with contextlib.suppress(StoreError):
            self._db.write_blocking(lambda tx: workers.announce(tx, self._id, [], 0))

    def _beat(self) -> None:
        reported = None
        while not self._stopped.wait(self._tick):
            try:
                taken_back, self._missed, self._renewed_at, self._announced_at = self._db.write_blocking(
                    self._transaction
                )
            except StoreError:  # A driver that cannot write reports it.
                continue
            except Exception as error:
                if reported != (reported := type(error)):
                    log.exception("This worker's leases were not renewed. It will keep trying.")
                continue
            self._beat_at = time.monotonic()
            if taken_back:
                self._on_taken_back()

    def _transaction(self, tx: Transaction) -> tuple[bool, set[Hold], float, float]:
        now, renewed_at, announced_at = time.monotonic(), self._renewed_at, self._announced_at
        holds = self._holds()
        unsettled = self._clock.is_unsettled(tx)
        mended = unsettled and clock_steps.mend(tx)
        if unsettled or now - renewed_at >= self._lease / 5:
            jobs.renew(tx, self._job_holds(), self._lease)
            renewed_at = now
        else:
            holds = [hold for hold in holds if hold in self._missed]
        missed = leases.renew(tx, holds, self._lease)
        if unsettled or now - announced_at >= self._lease / 3:
            self._announce(tx)
            announced_at = now
        # What kept this worker from the database may have kept the others. They get time to come back.
        if now - self._beat_at > max(_STALL_SECONDS, self._lease / 2):
            self._truce_until = now + min(self._lease, _LONGEST_TRUCE)
        truce = unsettled or now < self._truce_until
        taken_back = not truce and leases.take_back(tx, self._scope(), grace=2 * self._tick)
        return taken_back or mended, missed, renewed_at, announced_at
