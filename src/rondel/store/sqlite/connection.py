"""One connection to a SQLite file: opening it, migrating it, and saying plainly what is wrong with it."""

import contextlib
import functools
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from rondel.common.errors import StoreError
from rondel.store.patience import Patience
from rondel.store.transaction import Busy, Signal
from rondel.store.versions import scripts_after

MEMORY = ":memory:"
BUSY_SECONDS = 30
_GLANCE_MILLISECONDS = 100
_APPLICATION_ID = 0x526E646C  # "Rndl"


class SqliteConnection:
    """A `Transaction` on SQLite."""

    dialect = "sqlite"
    signals: list[Signal] | None = None

    def __init__(self, path: str) -> None:
        self.path = path
        self._patience = Patience()
        self._sqlite = sqlite3.connect(
            path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False
        )

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self._sqlite.execute(sql, parameters).fetchall()

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        self._sqlite.executemany(sql, rows)

    def append(self, sql: str, parameters: Sequence[Any]) -> None:
        self._sqlite.execute(sql, parameters)

    def lock(self, sql: str, parameters: Sequence[Any] = (), *, wait: bool = True) -> list[Any]:
        return self.execute(sql, parameters)

    def lock_name(self, name: str, *, shared: bool = False) -> None:
        """A write transaction already holds the whole file."""

    def now(self) -> float:
        return time.time()

    def stream(self, sql: str) -> Iterator[Any]:
        return self._sqlite.execute(sql)

    def save_as(self, path: str) -> None:
        with contextlib.closing(sqlite3.connect(path)) as copy:
            self._sqlite.backup(copy)  # In one step, so that the copy is consistent.
            copy.execute("PRAGMA journal_mode = DELETE")  # The copy stays one file, even when it is read.

    def load(self, image: bytes) -> None:
        # By a copy, since a database that is deserialized in place can never grow past 1 GB.
        with contextlib.closing(sqlite3.connect(MEMORY)) as source:
            source.deserialize(image)
            source.backup(self._sqlite)

    def image(self) -> bytes:
        return self._sqlite.serialize()

    def pragma(self, name: str) -> Any:
        return self.execute(f"PRAGMA {name}")[0][0]

    def wait_with(self, patience: Patience) -> None:
        """SQLite's own wait for the write lock cannot be cut short, so it is made of many short ones."""
        self._patience = patience
        self.execute(f"PRAGMA busy_timeout = {_GLANCE_MILLISECONDS}")

    def when_free(self, sql: str) -> None:
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self.execute(sql)
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                if self._patience.ended:
                    raise Busy(
                        f"Another process has the database {self.path} locked, and the runtime is closing. "
                        "What was stored before is safe."
                    ) from None
                time.sleep(0.001)
            else:
                return

    def transaction(self, *, write: bool) -> Self:
        """Begins one, for a `with` block to end."""
        self.when_free("BEGIN IMMEDIATE" if write else "BEGIN")
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                self._sqlite.execute("COMMIT")
        finally:
            if self._sqlite.in_transaction:
                self._sqlite.rollback()

    @property
    def rows_changed(self) -> int:
        """Since it was opened."""
        return self._sqlite.total_changes

    def close(self) -> None:
        self._sqlite.close()


def connect(path: str, *, migrate: bool) -> SqliteConnection:
    if sqlite3.sqlite_version_info < (3, 35):
        raise StoreError(f"Rondel needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}.")
    try:
        if path != MEMORY:
            _create(Path(path))
        connection = SqliteConnection(path)
        try:
            if path == MEMORY and migrate:
                connection.load(new_database())
            _prepare(connection, migrate=migrate)
        except BaseException:
            connection.close()
            raise
    except (sqlite3.Error, OSError) as error:
        raise explain(path, error) from None
    return connection


@functools.cache
def new_database() -> bytes:
    """Migrating takes many times longer than a short run, so databases in memory start as copies of one."""
    with contextlib.closing(SqliteConnection(MEMORY)) as connection:
        _prepare(connection, migrate=True)
        return connection.image()


def _create(path: Path) -> None:
    if path.is_dir():
        raise StoreError(f"The database {path} is a folder. Set db to a file, such as {path / 'rondel.db'}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    # The file will hold what people said, so it starts out private. An existing file is not opened here:
    # closing any descriptor of a file drops all of this process's locks on it.
    with contextlib.suppress(FileExistsError):
        path.touch(mode=0o600, exist_ok=False)


def _prepare(connection: SqliteConnection, *, migrate: bool) -> None:
    # Look first, so that a file that is not ours to change is left exactly as it was.
    with connection.transaction(write=False):
        due = _due(connection)
    connection.execute("PRAGMA synchronous = FULL")
    connection.execute("PRAGMA foreign_keys = ON")
    connection.execute("PRAGMA secure_delete = ON")  # What is forgotten must not stay in free pages.
    if not migrate:
        return
    connection.when_free("PRAGMA journal_mode = WAL")  # It does not wait for a lock by itself.
    if due:
        with connection.transaction(write=True):
            # Another process may have got there first.
            for script in _due(connection):
                for statement in statements(script.read_text(encoding="utf-8")):
                    connection.execute(statement)
                connection.execute(f"PRAGMA user_version = {int(script.name[:4])}")
            connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    # Most writes need a tiny scratch table. Only now, because a migration's may be as large as the file.
    connection.execute("PRAGMA temp_store = MEMORY")


def _due(connection: SqliteConnection) -> list[Path]:
    version = connection.pragma("user_version")
    if connection.pragma("application_id") != _APPLICATION_ID and (
        version or connection.execute("SELECT 1 FROM sqlite_master LIMIT 1")
    ):
        raise StoreError(
            f"{connection.path} is another program's database, and was left alone. Set db to a new file."
        )
    return scripts_after(version, connection.path, "sqlite")


def statements(script: str) -> Iterator[str]:
    """`executescript` would commit the open transaction."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""


def _code(error: Exception) -> int:
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def verify(path: str, *, named: str | None = None) -> None:
    """Reads every page, and migrates nothing."""
    with contextlib.closing(connect(path, migrate=False)) as connection:
        try:
            verdict = connection.pragma("quick_check(1)")
        except sqlite3.Error as error:
            raise explain(named or path, error) from None
    if verdict != "ok":
        raise corrupt(named or path, verdict.splitlines()[-1])


def corrupt(path: str, detail: object) -> StoreError:
    return StoreError(
        f"The database {path} is corrupt, or is not a SQLite file ({detail}). Restore it from a backup, "
        "salvage it with the sqlite3 program's .recover command, or set db to another file."
    )


def explain(path: str, error: Exception) -> StoreError:
    kept = "What was stored before is safe."
    if isinstance(error, OSError):
        return StoreError(f"The database {path} cannot be created: {error.strerror}. Set db to another file.")
    match _code(error):
        case sqlite3.SQLITE_FULL:
            return StoreError(f"The disk that holds {path} is full. Free some space and try again. {kept}")
        case sqlite3.SQLITE_IOERR:
            return StoreError(
                f"The disk that holds {path} refused a read or a write. It may be full, over a quota or "
                f"failing. Free some space or check the disk, and try again. {kept}"
            )
        case sqlite3.SQLITE_CORRUPT | sqlite3.SQLITE_NOTADB:
            return corrupt(path, error)
        case sqlite3.SQLITE_BUSY:
            return Busy(
                f"Another process has kept the database {path} locked for {BUSY_SECONDS} seconds. "
                f"End its transaction, or the process. {kept}"
            )
        case sqlite3.SQLITE_READONLY | sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_PERM:
            return StoreError(
                f"The database {path} cannot be opened for writing. "
                "Give this user write access to the file and its folder, and check that the disk has room."
            )
    return StoreError(f"The database {path} reported an error: {error}. `rondel check` examines it.")
