"""A transaction on PostgreSQL, in as few round trips as its answers allow.

Statements are prepared once and sent through libpq's pipeline. Only one that returns rows is waited for, so
the error of any other is raised by the next that does, or by the commit.

A pooler may give the server's connection to someone else after any transaction. Behind one, nothing is
prepared, each transaction makes its own settings, and every answer is waited for.
"""

import contextlib
import functools
import os
import re
import selectors
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ConnStatus, ExecStatus, Format
from psycopg.pq.abc import PGresult
from psycopg.types.numeric import NumericBinaryLoader

from rondel.common.errors import ConfigError
from rondel.common.ids import digest, new_id
from rondel.store.postgres.clock import Clock
from rondel.store.postgres.plain import Selector
from rondel.store.postgres.silence import GLANCE_SECONDS, Watchdog
from rondel.store.transaction import Signal
from rondel.store.work import handovers

_MOST_PREPARED = 500
_MOST_PREPARED_PARAMETERS = 32  # Longer lists of values seldom come twice.
_MOST_UNANSWERED = 500
_ANY, _BYTEA, _INT8, _INT4, _FLOAT8 = 0, 17, 20, 23, 701

# A receipt that has been closed fails the transaction, because its number may not be NULL.
_RECEIPT = (
    "INSERT INTO receipts (connection, number, at) VALUES (?, ?, ?) ON CONFLICT (connection) DO UPDATE "
    "SET number = CASE WHEN receipts.closed = 0 THEN excluded.number END, at = excluded.at"
)


class InDoubt(Exception):
    """The connection broke during a commit, which may or may not have happened."""

    def __init__(self, connection: str, number: int) -> None:
        self.receipt = connection, number


class PostgresConnection:
    """A `Transaction` on PostgreSQL."""

    dialect = "postgres"
    signals: list[Signal] | None = None

    def __init__(
        self, opened: psycopg.Connection[Any], schema: str, clock: Clock, watchdog: Watchdog, settings: str
    ) -> None:
        """Behind a pooler, `settings` is the statement that starts each transaction. Otherwise it is ''."""
        self.schema = schema
        self.changed = False  # Whether the last transaction changed a row.
        self.owed: list[handovers.Handover] = []  # What the last transaction noted for Temporal.
        self.silences = 0  # How many connections in a row went silent on the work that this one is given.
        self._settings = settings
        self.pooled = bool(settings)
        self._watchdog = watchdog
        self._opened_at = time.monotonic()
        self._tag = b"/* rondel %s */ " % os.urandom(8).hex().encode()
        self._last: list[tuple[bytes, Sequence[Any]]] = []
        self._psycopg = opened
        self._libpq = opened.pgconn
        self._clock = clock
        opened.adapters.register_loader("numeric", _Number)
        opened.add_notice_handler(functools.partial(_keep_if_owed, self.owed))
        self._loader = Transformer(opened)
        self._selector = Selector()
        self._selector.register(self._libpq.socket, selectors.EVENT_READ)
        self._prepared: dict[tuple[bytes, tuple[int, ...]], bytes] = {}
        self._unconfirmed: list[tuple[bytes, tuple[int, ...]]] = []
        self._names = self._syncs = self._unanswered = self._commits = 0
        self._id = new_id("con")
        self._wrote = False
        self._libpq.enter_pipeline_mode()

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        statement, answers, writes = _translated(sql)
        self._wrote |= writes
        self._send(statement, parameters)
        if not answers:
            return []
        result = self._wait()
        self._loader.set_pgresult(result)
        return self._loader.load_rows(0, result.ntuples, tuple) if result.ntuples else []

    def repeatable(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """A write that may be lost or made twice. By itself it leaves no receipt."""
        wrote = self._wrote
        rows = self.execute(sql, parameters)
        self._wrote = wrote
        return rows

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        statement = _translated(sql)[0]
        for row in rows:
            self._wrote = True
            self._send(statement, row)

    def append(self, sql: str, parameters: Sequence[Any]) -> None:
        self._wrote = True
        self._last.append((_translated(sql)[0], parameters))

    def lock(self, sql: str, parameters: Sequence[Any] = (), *, wait: bool = True) -> list[Any]:
        return self.execute(_locking(sql, wait), parameters)

    def lock_name(self, name: str, *, shared: bool = False) -> None:
        number = int(digest(self.schema, name)[:15], 16)
        self._send(b"SELECT pg_advisory_xact_lock%s($1)" % (b"_shared" if shared else b""), [number])

    def now(self) -> float:
        return self._clock.now(self)

    def define(self, sql: str) -> None:
        """A statement that is run once, as it is written."""
        self._libpq.send_query_params(self._tag + sql.encode(), None)

    def once(self, sql: str, parameters: Sequence[Any]) -> list[Any]:
        """A transaction of one statement. It leaves no receipt, so it must be safe to repeat."""
        with self._begun(write=True):
            rows = self.execute(sql, parameters)
            self._send(b"COMMIT", ())
            self._wait()
        return rows

    @contextlib.contextmanager
    def transaction(self, *, write: bool) -> Iterator[None]:
        """A write sees what others have committed, so it locks what it decides on. A read sees one moment."""
        if self._names > _MOST_PREPARED:
            self._prepared, self._names = {}, 0
            self.define("DEALLOCATE ALL")
            self._wait()
        self._wrote = self.changed = False
        self.owed.clear()
        with self._begun(write=write):
            yield
            if write:
                self._commit()
            else:
                self._tell(b"COMMIT")

    @contextlib.contextmanager
    def _begun(self, *, write: bool) -> Iterator[None]:
        self._last = []
        self.define(f"BEGIN ISOLATION LEVEL {'READ COMMITTED' if write else 'REPEATABLE READ READ ONLY'}")
        if self.pooled:
            self.define(self._settings)
        try:
            yield
        except BaseException:
            self._roll_back()
            raise

    def _commit(self) -> None:
        if not self._wrote:
            return self._tell(b"COMMIT")
        self._commits += 1
        self._send(
            _translated(f"WITH noted AS ({_RECEIPT}) SELECT")[0], (self._id, self._commits, self.now())
        )
        if self._last:
            # The lock is sent along with the commit, so it is held for no longer than that takes.
            self.lock_name("append")
            for statement, parameters in self._last:
                self._send(statement, parameters, may_wait=False)
        try:
            self._send(b"COMMIT", (), may_wait=False)
            self._wait()
        except psycopg.Error as error:
            if self.broken:
                raise InDoubt(self._id, self._commits) from error
            raise

    def _roll_back(self) -> None:
        try:
            if not self.broken:
                with contextlib.suppress(psycopg.Error):
                    self.define("SELECT")
                    self._wait()
                self.define("ROLLBACK")
                self._wait()
        except psycopg.Error:
            self.close()

    def committed(self, doubt: InDoubt) -> bool:
        """Waits for that transaction to end, and bars it if it has yet to arrive. Safe to ask again."""
        connection, number = doubt.receipt
        [(last,)] = self.once(
            "INSERT INTO receipts (connection, number, closed, at) VALUES (?, 0, 1, ?) "
            "ON CONFLICT (connection) DO UPDATE SET closed = 1 RETURNING number",
            (connection, self.now()),
        )
        return bool(last == number)

    def notify(self, payload: str) -> None:
        """After a commit, not within it: there NOTIFY would make all commits take turns at the disk."""
        with contextlib.suppress(psycopg.Error):
            statement = b'SELECT pg_notify(name, $1) FROM "%s".channel WHERE heard = 1' % self.schema.encode()
            self._tell(statement, [payload])

    @property
    def broken(self) -> bool:
        return self._libpq.status != ConnStatus.OK

    @property
    def suspect(self) -> bool:
        """Another connection has gone silent since this one was opened, or the server was given up on."""
        return self._opened_at < self._watchdog.found_at or self._watchdog.gave_up

    def close(self) -> None:
        if self._commits and not self.broken and not self.suspect:
            with contextlib.suppress(psycopg.Error):
                self._commits = 0
                self.once("DELETE FROM receipts WHERE connection = ? RETURNING 1", [self._id])
        self._psycopg.close()

    def _send(self, statement: bytes, parameters: Sequence[Any], *, may_wait: bool = True) -> None:
        if self._unanswered >= _MOST_UNANSWERED and may_wait:
            self._wait()
        self._unanswered += 1
        values, types, formats = (
            zip(*map(_parameter, parameters), strict=True) if parameters else ((), (), ())
        )
        if self.pooled or len(values) > _MOST_PREPARED_PARAMETERS:
            return self._libpq.send_query_params(self._tag + statement, values, types, formats, Format.BINARY)
        if not (name := self._prepared.get(key := (statement, types))):
            self._names += 1
            name = self._prepared[key] = b"r%d" % self._names
            self._unconfirmed.append(key)
            self._libpq.send_prepare(name, self._tag + statement, types)
        self._libpq.send_query_prepared(name, values, formats, Format.BINARY)

    def _tell(self, statement: bytes, parameters: Sequence[str] = ()) -> None:
        """Sends a statement whose outcome does not matter, and does not wait for it."""
        if self._unanswered:
            self._wait()
        self._libpq.send_query_params(self._tag + statement, [value.encode() for value in parameters])
        if self.pooled:  # A pooler that gets this answer amid the next statements would let the server go.
            self._wait()
        else:
            self._flush()

    def _await_socket(self) -> None:
        if not self._selector.select(GLANCE_SECONDS):
            try:
                self._watchdog.wait(self._tag.decode(), self._selector.select, self.silences)
            except BaseException:
                self._psycopg.close()
                raise

    def _flush(self) -> None:
        libpq = self._libpq
        libpq.pipeline_sync()
        self._syncs += 1
        while libpq.flush():
            self._selector.modify(libpq.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._await_socket()
            self._selector.modify(libpq.socket, selectors.EVENT_READ)
            libpq.consume_input()

    def _wait(self) -> PGresult:
        """The result of the last statement, or the first error since the last wait."""
        libpq, last, error = self._libpq, None, None
        unconfirmed, self._unconfirmed, self._unanswered = self._unconfirmed, [], 0
        try:
            self._flush()
            while self._syncs:
                while libpq.is_busy():
                    self._await_socket()
                    libpq.consume_input()
                if (result := libpq.get_result()) is None:
                    if self.broken:
                        raise psycopg.OperationalError("the connection was lost")
                elif (status := result.status) == ExecStatus.PIPELINE_SYNC:
                    self._syncs -= 1
                elif self._syncs > 1:
                    continue  # Nobody waits for this statement's result.
                elif status == ExecStatus.FATAL_ERROR:
                    error = error or psycopg.errors.error_from_result(result)
                elif status != ExecStatus.PIPELINE_ABORTED:
                    last = result
                    if result.command_tuples and not (result.command_status or b"").startswith(b"SELECT"):
                        self.changed = True
        except BaseException:
            self._psycopg.close()  # The connection's answers can no longer be matched to their statements.
            raise
        if error:
            for key in unconfirmed:
                self._prepared.pop(key, None)
            raise error
        assert last is not None
        return last


def _keep_if_owed(owed: list[handovers.Handover], notice: psycopg.errors.Diagnostic) -> None:
    if notice.sqlstate == handovers.NOTICE:
        owed.append(handovers.from_notice(notice.message_primary or ""))


class _Number(NumericBinaryLoader):
    """A sum of integers is an integer, as it is in SQLite."""

    def load(self, data: Any) -> Any:
        number = super().load(data)
        return int(number) if number.as_tuple().exponent == 0 else float(number)


def _parameter(value: Any) -> tuple[bytes | None, int, int]:
    """Its bytes, its type, and whether the bytes are binary."""
    if isinstance(value, str):
        # libpq would cut the text at a NUL. This is no StoreError, because those are tried again.
        if "\0" in value:
            raise ConfigError("PostgreSQL cannot hold a NUL character in this text. Remove it.")
        return value.encode(), _ANY, 0
    if isinstance(value, int):
        return b"%d" % value, _INT4 if -(2**31) <= value < 2**31 else _INT8, 0
    if isinstance(value, float):
        return float.__repr__(value).encode(), _FLOAT8, 0
    return (None, _ANY, 0) if value is None else (bytes(memoryview(value)), _BYTEA, 1)


_QUOTED = r"""'[^']*'|"[^"]*\""""


@functools.lru_cache(maxsize=1024)
def _translated(sql: str) -> tuple[bytes, bool, bool]:
    """With numbered parameters. Then whether it returns rows, and whether it may change any."""
    numbers = iter(range(1, len(sql) + 1))
    numbered = re.sub(
        rf"{_QUOTED}|\?", lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql
    )
    words = re.findall(r"\w+", re.sub(_QUOTED, "", sql).upper())
    silent = words[0] in ("INSERT", "UPDATE", "DELETE", "SAVEPOINT", "RELEASE", "ROLLBACK", "SET")
    return numbered.encode(), not silent or "RETURNING" in words, words[0] not in ("SELECT", "SET")


@functools.lru_cache(maxsize=1024)
def _locking(sql: str, wait: bool) -> str:
    outer, nested = re.sub(_QUOTED, "", sql), 1
    while nested:
        outer, nested = re.subn(r"\([^()]*\)", "", outer)
    first = re.search(r"\bFROM\s+(?:\w+\s+(?:AS\s+)?)??(\w+)\s+(?:LEFT\s+|CROSS\s+)?JOIN\b", outer)
    # NO KEY lets others go on inserting rows that refer to these.
    return f"{sql} FOR NO KEY UPDATE{f' OF {first[1]}' if first else ''}{'' if wait else ' SKIP LOCKED'}"
