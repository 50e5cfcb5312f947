"""Hands to Temporal what this process's transactions have noted. Temporal is imported at the first note."""

import asyncio
import contextlib
import functools
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from rondel.common.errors import RondelError
from rondel.common.threads import from_thread
from rondel.settings.fleet import Fleet
from rondel.store.transaction import Transaction
from rondel.store.work import dispatch, handovers
from rondel.store.work.dispatch import Dispatch
from rondel.store.work.handovers import Handover

if TYPE_CHECKING:
    from rondel.scheduler.temporal.connection import Connection

log = logging.getLogger("rondel")

T = TypeVar("T")
Transact = Callable[[Callable[[Transaction], Any]], Awaitable[Any]]

_AT_ONCE = 32
_PAGE = 500
_CONFIRM_SECONDS = 0.5  # A note that is confirmed late is at worst handed over twice.
_RETRY_SECONDS = 1
_CLOSING_SECONDS = 5
HELD_UP = "%s What is due is stored, and will be handed to Temporal later."


class Sender:
    """With no address in `fleet`, it uses the one that the workers left in the database."""

    def __init__(self, fleet: Fleet, read: Transact) -> None:
        self.route: tuple[Connection, Dispatch] | None = None
        self.sent: list[int] = []  # Those that Temporal has confirmed, and the table still has.
        self._fleet = fleet
        self._read = read
        self._connecting = asyncio.Lock()
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def _connected(self) -> "tuple[Connection, Dispatch] | None":
        async with self._connecting:
            if not self.route and (found := await self._read(dispatch.read)):
                from rondel.scheduler.temporal.connection import Connection

                fleet = self._fleet
                connection = await (
                    Connection.open(fleet) if fleet.temporal else Connection.open_at(found.place)
                )
                if (place := await connection.place()).namespace_id != found.place.namespace_id:
                    raise RondelError(f"This process is set to use {place}, and the workers use another.")
                self.route = connection, found
        return self.route

    async def send(self, notes: Sequence[Handover]) -> None:
        """Raises the first failure. Notes about one workflow go as one."""
        if not (route := self.route or await self._connected()):
            return  # The database has left Temporal.
        by_workflow: dict[str, list[Handover]] = {}
        for note in notes:
            by_workflow.setdefault(note.workflow_id, []).append(note)
        failures: list[RondelError] = []

        async def send_one(same: list[Handover]) -> None:
            async with self._turns:
                if not failures:
                    try:
                        await route[0].hand_over(route[1], same[-1]._replace(at=min(one.at for one in same)))
                        self.sent += (one.n for one in same if one.n)
                    except RondelError as error:
                        failures.append(error)

        await asyncio.gather(*map(send_one, by_workflow.values()))
        if failures:
            raise failures[0]

    async def confirm(self, write: Transact) -> None:
        while some := self.sent[:_PAGE]:
            del self.sent[:_PAGE]
            await write(lambda tx: handovers.confirm(tx, some))


class SenderThread:
    """It has an event loop of its own, so that a tool which blocks the runtime's cannot stop it."""

    def __init__(self, fleet: Fleet, read: Transact, write: Transact) -> None:
        self.loop = asyncio.new_event_loop()
        self.sender = Sender(fleet, read)
        self._read, self._write = read, write
        self._tasks: set[asyncio.Task[None]] = set()
        self._behind = asyncio.Event()  # Something may be owed that only the table knows of.
        self._unconfirmed = asyncio.Event()
        self._trouble = ""
        self._loops = [self.loop.create_task(one) for one in (self._catch_up(), self._confirm())]
        self._thread = threading.Thread(target=self.loop.run_forever, name="rondel-temporal", daemon=True)
        self._thread.start()

    def call(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """Runs it on the sender's loop, for a caller on another."""
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.loop))

    def take(self, notes: Sequence[Handover]) -> None:
        """From any thread. With no notes, it hands over all that the table holds."""
        from_thread(self.loop, lambda: self._start(notes))

    def _start(self, notes: Sequence[Handover]) -> None:
        if self._trouble or not notes:
            return self._behind.set()
        self._tasks.add(task := asyncio.create_task(self._send(notes)))
        task.add_done_callback(self._tasks.discard)

    async def _send(self, notes: Sequence[Handover]) -> None:
        try:
            await self.sender.send(notes)
        except RondelError as error:
            self._held_up(error)
        self._unconfirmed.set()

    def _held_up(self, error: RondelError) -> None:
        if not self._trouble:
            log.warning(HELD_UP, error)
        self._trouble = str(error)
        self._behind.set()

    async def sweep(self, kind: str = "") -> None:
        """Hands over all that is owed, or all of one kind, whoever owes it."""
        after = 0
        await self.sender.confirm(self._write)
        while page := await self._read(functools.partial(handovers.owed, after=after, most=_PAGE, kind=kind)):
            await self.sender.send(page)
            await self.sender.confirm(self._write)
            if len(page) < _PAGE:
                return
            after = page[-1].n

    async def _catch_up(self) -> None:
        while await self._behind.wait():
            if self._trouble:
                await asyncio.sleep(_RETRY_SECONDS)
            self._behind.clear()
            try:
                await self.sweep()
                self._trouble = ""
            except RondelError as error:
                self._held_up(error)

    async def _confirm(self) -> None:
        while await self._unconfirmed.wait():
            await asyncio.sleep(_CONFIRM_SECONDS)
            self._unconfirmed.clear()
            with contextlib.suppress(RondelError):  # The next sweep hands them over again.
                await self.sender.confirm(self._write)

    async def close(self) -> None:
        """What cannot be handed over now is left to the workers."""
        try:
            await self.call(self._finish())
        finally:
            self.loop.call_soon_threadsafe(self.loop.stop)
            await asyncio.to_thread(self._thread.join)
            self.loop.close()

    async def _finish(self) -> None:
        if self._tasks and (await asyncio.wait(self._tasks, timeout=_CLOSING_SECONDS))[1]:
            log.warning(HELD_UP, "Temporal has not answered in time.")
        with contextlib.suppress(RondelError):
            await self.sender.confirm(self._write)
        left = asyncio.all_tasks() - {asyncio.current_task()}
        for task in left:
            task.cancel()
        await asyncio.gather(*left, return_exceptions=True)
