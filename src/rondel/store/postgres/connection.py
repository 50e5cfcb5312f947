"""A PostgreSQL database: connecting to it, seeing a transaction through, and saying plainly what is wrong."""

import contextlib
import logging
import math
import random
import re
import time
from collections.abc import Callable
from typing import Any, TypeVar

from rondel.common.errors import ConfigError, RondelError, StoreError, missing_extra
from rondel.common.ids import new_id
from rondel.common.secrets import Secrets
from rondel.store import address
from rondel.store.patience import Patience
from rondel.store.postgres import schema
from rondel.store.signals import Publish
from rondel.store.transaction import NAMES_TOO_LONG, Busy, Signal, Transaction
from rondel.store.work.handovers import Handover

try:
    import psycopg
    from psycopg import errors
except ImportError:
    raise missing_extra("PostgreSQL", "postgres") from None

from rondel.store.postgres import plain
from rondel.store.postgres.clock import Clock
from rondel.store.postgres.pipeline import InDoubt, PostgresConnection
from rondel.store.postgres.silence import Watchdog

log = logging.getLogger("rondel")

T = TypeVar("T")
Error = psycopg.Error

OUTAGE_SECONDS = 30  # A shorter outage only delays a transaction.
BUSY_SECONDS = 30
FROZEN_SECONDS = 10  # The server then ends a silent transaction, and so frees its locks.

_OLDEST_SERVER = 14
_LONGEST_SECONDS = 600
_MOST_TRIES = 8
_RECEIPT_SECONDS = 7 * 86_400
_RACES = (errors.DeadlockDetected, errors.SerializationFailure, errors.UniqueViolation)
_DEFAULTS = {
    "connect_timeout": 10,
    "fallback_application_name": "rondel",
    # A server that vanishes is noticed in about half a minute.
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}


class Unreachable(Busy):
    """The server does not answer. It may yet come back."""


class Unsure(Unreachable):
    """The server went away during a commit. `ThreadSession.settle` can find out later what became of it."""

    doubt: InDoubt
    value: Any


class Connector:
    """What one process's connections to a database share."""

    def __init__(self, db: str, patience: Patience | None = None, publish: Publish | None = None) -> None:
        self.publish = publish  # With this, nothing is sent by NOTIFY.
        self.url = address.url(db)
        self.id = new_id("prc")
        self.patience = patience or Patience()
        self.watchdog = Watchdog(self.open, self.url.shown, self.patience)
        self.down_since: float | None = None
        self.refused = -math.inf, ""  # When an outage was last found too long, and what was said of it.
        self.patient = False  # An address that has never worked is more likely wrong than down.
        # Called after their commit. With none, a broken connection may have lost some.
        self.on_owed: Callable[[list[Handover]], None] = lambda notes: None
        self._secrets = Secrets(address.secrets_in(db))
        self._clock = Clock()
        try:
            given = psycopg.conninfo.conninfo_to_dict(self.url.for_libpq)
        except (psycopg.Error, UnicodeError):
            # libpq's own words would quote the address.
            raise ConfigError(
                "db is not a valid PostgreSQL address. Check the names of its options, "
                "and write %25 for a % in the password."
            ) from None
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}

    def open(self, **options: Any) -> psycopg.Connection[Any]:
        """A bare connection, with none of Rondel's settings."""
        try:
            opened = psycopg.connect(autocommit=True, prepare_threshold=None, **self._options | options)
        except (psycopg.Error, UnicodeError) as error:
            raise self._refusal(error) from None
        with contextlib.ExitStack() as unless_fit:
            unless_fit.callback(opened.close)
            if (version := opened.info.server_version // 10_000) < _OLDEST_SERVER:
                raise StoreError(f"Rondel needs PostgreSQL {_OLDEST_SERVER} or later, and this is {version}.")
            if opened.info.parameter_status("server_encoding") not in ("UTF8", "SQL_ASCII"):
                raise StoreError(f"The database {self.url.shown} must be made with ENCODING 'UTF8'.")
            unless_fit.pop_all()
        return opened

    def settings(self, opened: psycopg.Connection[Any], *, local: bool) -> str:
        """The statement after which Rondel's tables need no prefix. If `local`, for one transaction only."""
        settings = {
            "search_path": f'"{self.url.schema}"',
            "idle_in_transaction_session_timeout": int(FROZEN_SECONDS * 1000),
            "lock_timeout": int(BUSY_SECONDS * 1000),
            "tcp_user_timeout": 30_000,
            "client_min_messages": "error",
            # A plan that was made while a table was small is kept while the table grows.
            "enable_seqscan": "off",
            # Every join here follows a key. With old statistics, these would read a whole index instead.
            "enable_hashjoin": "off",
            "enable_mergejoin": "off",
            "jit": "off",
        }
        if opened.info.server_version >= 170_000:  # A process may also freeze while it sends a statement.
            settings["transaction_timeout"] = _LONGEST_SECONDS * 1000
        calls = (f"set_config('{name}', '{value}', {local})" for name, value in settings.items())
        return f"SELECT {', '.join(calls)}"

    def connect(self) -> PostgresConnection:
        opened = self.open()
        try:
            pooled = plain.is_pooled(opened)
            settings = self.settings(opened, local=pooled)
            if not pooled:  # The session is this connection's alone, and ends with it.
                plain.ask(opened, settings)
        except BaseException as error:
            opened.close()
            raise self._refusal(error) if isinstance(error, psycopg.Error) else error from None
        return PostgresConnection(
            opened, self.url.schema, self._clock, self.watchdog, settings if pooled else ""
        )

    def refuse_if_down(self, since: float = math.inf) -> None:
        """Work that has been waiting `since` before the server was last given up on is not tried in turn."""
        if self.watchdog.gave_up:
            raise Unreachable(f"{self.url.shown} did not answer in time, and the runtime is closing.")
        if self.down_since and since < self.refused[0]:
            raise Unreachable(self.refused[1])

    def _refusal(self, error: Exception) -> StoreError:
        said, where = str(error), self.url.shown
        if re.search("(password|SASL) authentication failed|no password supplied", said):
            return StoreError(
                f"PostgreSQL refused the user or the password for {where}. "
                "Correct them in db, or set PGPASSWORD."
            )
        if ('database "' in said and "does not exist" in said) or "no such database" in said:
            return StoreError(f"There is no database {where}. Make it with createdb, or correct its name.")
        if any(words in said for words in ("pg_hba.conf", 'role "', "permission denied")):
            return StoreError(f"PostgreSQL refused the connection to {where}: {self._said(error)}.")
        return Unreachable(
            f"PostgreSQL cannot be reached at {where}: {self._said(error)}. "
            "Check the host and the port, and that the server is running."
        )

    def _said(self, error: BaseException) -> str:
        """Only the first line, because the details may quote a row."""
        first = str(error).strip().partition("\n")[0]
        return self._secrets.redact(" ".join(first.rpartition("failed: ")[2].split())).rstrip(".")

    def explain(self, error: psycopg.Error) -> RondelError:
        where, kept = self.url.shown, "What was stored before is safe."
        if isinstance(error, errors.LockNotAvailable):
            return Busy(
                f"Another connection has kept rows of {where} locked for {BUSY_SECONDS} seconds. "
                f"End its transaction. {kept}"
            )
        if isinstance(error, errors.DeadlockDetected | errors.SerializationFailure):
            return Busy(f"A transaction on {where} met other ones {_MOST_TRIES} times in a row. {kept}")
        if isinstance(error, errors.DiskFull):
            return StoreError(f"The disk that holds {where} is full. Free some space and try again. {kept}")
        if isinstance(error, errors.ReadOnlySqlTransaction):
            return Busy(f"The database {where} is read-only. Set db to the primary server. {kept}")
        if isinstance(error, errors.ProgramLimitExceeded) and "index row" in str(error):
            return ConfigError(NAMES_TOO_LONG)
        if isinstance(error, errors.InsufficientPrivilege) and "extension" in str(error):
            return StoreError(
                f"Knowledge needs pgvector. Have an administrator of {where} run: CREATE EXTENSION vector"
            )
        if isinstance(error, errors.InsufficientPrivilege):
            return StoreError(
                f"This user may not do that in {where}: {self._said(error)}. "
                f"Have an administrator make it the owner of the schema {self.url.schema}."
            )
        return StoreError(
            f"The database {where} reported an error: {self._said(error)}. `rondel check` examines it."
        )


class ThreadSession:
    """One thread's connection, opened when it is needed and again when it breaks."""

    def __init__(self, server: Connector) -> None:
        self._server = server
        self._connection: PostgresConnection | None = None
        self._silences = 0
        self._signals: list[Signal] = []  # Of the latest transaction.

    def migrate(self) -> None:
        shown = self._server.url.shown
        if self.run(lambda tx: schema.due(tx, self._server.url.schema, shown), write=False):
            self._attempts(lambda connection: schema.migrate(connection, shown))
        self._server.patient = True

    def tidy(self) -> None:
        """A process that dies leaves its connections' receipts behind."""
        old = "DELETE FROM receipts WHERE at < ?"
        self._attempts(lambda tx: tx.once(f"{old} RETURNING 1", [tx.now() - _RECEIPT_SECONDS]))

    def run(self, work: Callable[[Transaction], T], *, write: bool) -> T:
        """Commits `work` at most once, though it may have to call it again."""
        value: Any = None
        self._silences = 0

        def attempt(connection: PostgresConnection) -> T:
            nonlocal value
            self._signals = []
            connection.signals = self._signals if self._server.publish else None
            with connection.transaction(write=write):
                value = work(connection)
            if connection.owed:
                self._server.on_owed([*connection.owed])
            self._announce(connection, changed=connection.changed)
            return value  # type: ignore[no-any-return]

        for _ in range(_MOST_TRIES):
            try:
                return self._attempts(attempt)
            except InDoubt as doubt:
                self._silences += isinstance(doubt.__cause__, plain.NoAnswer)
                unsure = Unsure(
                    f"The connection to {self._server.url.shown} broke during a commit, and the server has "
                    "not come back to say whether it was stored. A run with a key is safe to submit again."
                )
                unsure.doubt, unsure.value = doubt, value
            if self.settle(unsure):
                return value  # type: ignore[no-any-return]
        raise self._lost()

    def settle(self, unsure: Unsure) -> bool:
        """Whether a commit that was in doubt happened."""

        def ask(connection: PostgresConnection) -> bool:
            if committed := connection.committed(unsure.doubt):
                self._server.on_owed([])
                self._announce(connection, changed=True)
            return committed

        try:
            return self._attempts(ask)
        except StoreError:
            raise unsure from None

    def _announce(self, connection: PostgresConnection, *, changed: bool) -> None:
        """After a commit."""
        signals, self._signals = self._signals, []
        if self._server.publish and signals:
            self._server.publish(list(dict.fromkeys(signals)))
        elif changed and not self._server.publish:
            connection.notify(self._server.id)

    def _attempts(self, attempt: Callable[[PostgresConnection], T]) -> T:
        server, tries = self._server, 0
        while True:
            connection = self._connected()
            connection.silences = self._silences
            try:
                return attempt(connection)
            except psycopg.Error as error:
                tries += 1
                self._silences += isinstance(error, plain.NoAnswer)
                # Whoever loses a race for a unique key finds the winner's row the next time.
                if tries == _MOST_TRIES or not (connection.broken or isinstance(error, _RACES)):
                    if isinstance(error, errors.ReadOnlySqlTransaction):
                        self.close()  # After a failover, the address may lead to the new primary.
                    raise self._lost() if error.sqlstate is None else server.explain(error) from None
            time.sleep(random.uniform(0, 0.002 * 2**tries))

    def _lost(self) -> Unreachable:
        return Unreachable(
            f"The connection to {self._server.url.shown} keeps breaking. See the server's log."
        )

    def _connected(self) -> PostgresConnection:
        server, pause = self._server, 0.02
        while self._connection is None or self._connection.broken or self._connection.suspect:
            self.close()
            server.refuse_if_down()
            began = time.monotonic()
            try:
                self._connection, server.down_since = server.connect(), None
            except Unreachable as error:
                if server.patient and not server.down_since:
                    log.warning("%s Reads and writes wait for it.", error)
                since = server.down_since = server.down_since or began
                server.watchdog.gave_up |= server.patience.ended
                if not server.patient or time.monotonic() - since >= OUTAGE_SECONDS:
                    server.refused = time.monotonic(), str(error)
                    raise
                time.sleep(pause := min(2 * pause, 0.5))
        return self._connection

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None


def verify(db: str) -> str:
    """What `rondel check` says of the database. Nothing is made or migrated."""
    server = Connector(db)
    name, shown = server.url.schema, server.url.shown

    def look(tx: Transaction) -> str:
        due = schema.due(tx, name, shown)
        [(version, writable, may_create, vectors)] = tx.execute(
            "SELECT current_setting('server_version'), NOT pg_is_in_recovery(), coalesce("
            "(SELECT has_schema_privilege(oid, 'CREATE') FROM pg_namespace WHERE nspname = ?), "
            "has_database_privilege(current_database(), 'CREATE')), "
            "(SELECT default_version FROM pg_available_extensions WHERE name = 'vector')",
            [name],
        )
        if not writable:
            raise StoreError(f"The database {shown} is read-only. Set db to the primary server.")
        if due and not may_create:
            raise StoreError(
                f"This user may not make Rondel's tables in {shown}. "
                f"Have an administrator run: CREATE SCHEMA {name} AUTHORIZATION <user>"
            )
        tables = "its tables will be made or updated on first use" if due else "its tables are up to date"
        pgvector = f"pgvector {vectors}" if vectors else "no pgvector, which knowledge needs"
        return f"{shown} answers (PostgreSQL {version.split()[0]}, {pgvector}); {tables}"

    with contextlib.closing(ThreadSession(server)) as session:
        return session.run(look, write=False)
