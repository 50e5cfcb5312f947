"""Joins a writer to Temporal. It costs nothing until a transaction notes a hand-over."""

import logging
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

from rondel.common.errors import RondelError
from rondel.common.threads import run_blocking
from rondel.scheduler.temporal.sender import HELD_UP, Sender, SenderThread
from rondel.settings.fleet import Fleet
from rondel.store.database import Database
from rondel.store.transaction import Transaction
from rondel.store.work import dispatch
from rondel.store.work.dispatch import Dispatch
from rondel.store.work.handovers import Handover

log = logging.getLogger("rondel")


class RuntimeHandovers:
    """For a runtime, whose writes do not wait for Temporal."""

    def __init__(self, db: Database, fleet: Fleet) -> None:
        self._db = db
        self._fleet = fleet
        self._guard = threading.Lock()
        self._sending: SenderThread | None = None
        db.on_owed = self._take

    def _take(self, notes: Sequence[Handover]) -> None:
        if notes or self._fleet.temporal:
            self.thread().take(notes)

    def thread(self) -> SenderThread:
        with self._guard:
            self._sending = self._sending or SenderThread(self._fleet, self._db.read, self._db.write)
        return self._sending

    async def close(self) -> None:
        self._db.on_owed = lambda notes: None
        if self._sending:
            await self._sending.close()


def hand_over_now(
    fleet: Fleet, notes: Sequence[Handover], transact: Callable[[Callable[[Transaction], Any]], Any]
) -> None:
    """For a writer that keeps no thread and no connection."""

    async def run(work: Callable[[Transaction], Any]) -> Any:
        return transact(work)

    async def hand_over() -> None:
        from rondel.scheduler.temporal.connection import Forked

        sender = Sender(fleet, run)
        try:
            await sender.send(notes)
        except Forked:
            _send_from_a_new_process(fleet, transact(dispatch.read), notes)
            sender.sent = [note.n for note in notes]
        await sender.confirm(run)

    try:
        if notes:
            run_blocking(hand_over)
    except RondelError as error:
        log.warning(HELD_UP, error)


def _send_from_a_new_process(fleet: Fleet, found: Dispatch | None, notes: Sequence[Handover]) -> None:
    code = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _send_input; _send_input()"
    given = pickle.dumps((fleet, found, notes))
    try:
        subprocess.run([sys.executable, "-c", code], input=given, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        raise RondelError("This forked process could not reach Temporal through a new one.") from None


def _send_input() -> None:
    fleet, found, notes = pickle.load(sys.stdin.buffer)

    async def read(_: object) -> Any:
        return found

    run_blocking(lambda: Sender(fleet, read).send(notes))
