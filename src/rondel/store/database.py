"""Runs transactions off the event loop, on SQLite or on PostgreSQL."""

import asyncio
import concurrent.futures
import contextlib
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Concatenate, ParamSpec, TypeVar

from rondel.common import heavy
from rondel.core.entries import Identity
from rondel.store import address
from rondel.store.journals.journal import RunRef
from rondel.store.patience import Patience
from rondel.store.signals import Publish
from rondel.store.sqlite import connection as sqlite
from rondel.store.sqlite.readers import Readers
from rondel.store.sqlite.thread import TransactionThread
from rondel.store.task import Task
from rondel.store.transaction import Transaction
from rondel.store.work.handovers import Handover

Arguments = ParamSpec("Arguments")
T = TypeVar("T")

_CLOSING_SECONDS = 1
# More than one user of the server, or one key that names none, may have reading at once.
_HEAVY_READERS = 3


class Database:
    """A transaction runs to its end even if its caller is cancelled. It may be called more than once, and
    is committed at most once.

    Writes whose first argument is a run, an identity or a job are stored in the order given, thread by
    thread. To order any others, wait for each.
    """

    def __init__(
        self, path: str, on_change: Callable[[], None] = lambda: None, publish: Publish | None = None
    ) -> None:
        """Blocks while it opens. `on_change` is called, from a thread, after another process has written.

        With `publish`, PostgreSQL carries no news between processes, and `on_change` is never called.
        """
        self._publish = publish
        self.path = path
        self.patience = Patience()
        # Called, from a thread, with what a write has noted for Temporal.
        self.on_owed: Callable[[list[Handover]], None] = lambda notes: None
        self.dialect = "postgres" if address.is_postgres(path) else "sqlite"
        self._write: Callable[[Task], None]
        self._write_at_once: Callable[[Task], None]
        self._read: Callable[[Task], None]
        self._read_heavy: Callable[[Task], None]
        with contextlib.ExitStack() as stack:
            (self._open_postgres if address.is_postgres(path) else self._open_sqlite)(stack, on_change)
            self._stack = stack.pop_all()

    def _open_sqlite(self, stack: contextlib.ExitStack, on_change: Callable[[], None]) -> None:
        connection = sqlite.connect(self.path, migrate=True)
        connection.wait_with(self.patience)
        writer = TransactionThread(connection, on_change)
        stack.callback(writer.close)
        self._write = self._write_at_once = self._read = self._read_heavy = writer.put
        if self.path != sqlite.MEMORY:
            # Reads get a connection of their own, so that they never wait for the write lock.
            reader = TransactionThread(sqlite.connect(self.path, migrate=False), None)
            stack.callback(reader.close)
            self._read = reader.put
            self._read_heavy = stack.enter_context(contextlib.closing(Readers(self.path, _HEAVY_READERS))).put

    def _open_postgres(self, stack: contextlib.ExitStack, on_change: Callable[[], None]) -> None:
        from rondel.store.postgres import connection as postgres
        from rondel.store.postgres import listening, pool

        server = postgres.Connector(self.path, self.patience, self._publish)
        server.on_owed = lambda notes: self.on_owed(notes)
        with contextlib.closing(postgres.ThreadSession(server)) as session:
            session.migrate()
            session.tidy()
        if not self._publish:
            stack.callback(listening.ChangeListener(server, on_change).close)
        self._write, self._write_at_once, self._read, self._read_heavy = (
            stack.enter_context(contextlib.closing(pool.Pool(server, size, write=write))).put
            # A heartbeat has a connection to itself, so that it never queues behind the runs' writes.
            for size, write in (
                (pool.WRITERS, True),
                (1, True),
                (pool.READERS, False),
                (_HEAVY_READERS, False),
            )
        )
        stack.callback(setattr, server, "patient", False)  # Closing does not wait for an outage to end.

    def write(
        self,
        work: Callable[Concatenate[Transaction, Arguments], T],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> asyncio.Future[T]:
        """Resolves once the work is durable."""
        future = asyncio.get_running_loop().create_future()
        order = _conversation(args) if self.dialect == "postgres" else None  # SQLite has one writer.
        call = (work, *args, *kwargs.values())
        self._write(Task(lambda tx: work(tx, *args, **kwargs), future, order, call, time.monotonic()))
        return future

    def read(
        self,
        work: Callable[Concatenate[Transaction, Arguments], T],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> asyncio.Future[T]:
        """All of its queries see the database as it was at one moment.

        Heavy work reads on connections of its own, so that no run waits for it.
        """
        future = asyncio.get_running_loop().create_future()
        put = self._read_heavy if heavy.is_under_way() else self._read
        put(Task(lambda tx: work(tx, *args, **kwargs), future, given_at=time.monotonic()))
        return future

    def write_blocking(self, work: Callable[[Transaction], T]) -> T:
        """For threads that must not depend on the event loop."""
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._write_at_once(Task(work, future))
        return future.result()

    def close(self) -> None:
        """Blocks until the transactions that were given are done, or the database is given up on."""
        self.patience.end_in(_CLOSING_SECONDS)
        self._stack.close()


def _conversation(arguments: Sequence[object]) -> Hashable:
    about = getattr(arguments[0], "run", arguments[0]) if arguments else None
    who = about.top.identity if isinstance(about, RunRef) else about
    return (who.tenant, who.user, who.agent, who.thread) if isinstance(who, Identity) else None
