"""Copies of a whole SQLite database: to PostgreSQL, and to another file. Everything here blocks."""

import contextlib
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rondel.common.errors import ConfigError, Conflict, StoreError
from rondel.store import address
from rondel.store.postgres import schema
from rondel.store.sqlite import connection as sqlite

if TYPE_CHECKING:
    import psycopg

# A worker leaves rows here merely by starting, so they do not make a database one that is in use.
_WRITTEN_AT_START = ("workers", "inbox_agents", "setups", "chat_listeners")


def copy(source: str, target: str) -> dict[str, int]:
    """All of it or none. Says how many rows each table had."""
    if address.is_postgres(address.checked(source)) or not address.is_postgres(address.checked(target)):
        raise ConfigError("The source must be a SQLite file, and the target a postgresql:// address.")
    from rondel.store.postgres import connection as postgres

    server = postgres.Connector(target)
    with _opened(source, migrate=True) as old, old.transaction(write=True):
        now = old.now()
        if old.execute(
            "SELECT 1 FROM workers WHERE alive_until > ? UNION ALL "
            "SELECT 1 FROM runs WHERE status = 'running' AND lease_until > ?",
            (now, now),
        ):
            raise Conflict(
                f"A worker is still using {source}, and its runs would be done twice. Stop it first. "
                "If it has crashed, wait for its lease to run out."
            )
        with contextlib.closing(postgres.ThreadSession(server)) as session:
            session.migrate()
        try:
            with server.open() as new, new.transaction():
                new.execute(server.settings(new, local=True).encode())
                return _fill(old, new, server.url.shown)
        except postgres.Error as error:
            raise StoreError(f"{server.explain(error)} Run the copy again.") from None


def _fill(old: sqlite.SqliteConnection, new: "psycopg.Connection[Any]", shown: str) -> dict[str, int]:
    # In the order in which they were made, so that each comes after those that it refers to.
    found = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%' ORDER BY rowid"
    tables = [name for (name,) in old.execute(found)]
    new.execute(schema.UNHURRIED)
    new.execute(f"LOCK {_quoted(tables)} IN EXCLUSIVE MODE")
    alive = "workers WHERE alive_until > date_part('epoch', clock_timestamp())"
    for rows in (alive, *(_quoted([table]) for table in tables if table not in _WRITTEN_AT_START)):
        if new.execute(f"SELECT 1 FROM {rows} LIMIT 1").fetchall():
            what = "has a live worker" if rows == alive else f"has rows in {rows}"
            raise Conflict(
                f"{shown} is in use: it {what}. Nothing was copied. "
                "Give an empty database, or end the address with ?schema=NAME for a new schema."
            )
    for table in _WRITTEN_AT_START:
        new.execute(f"DELETE FROM {table}")
    counts = {table: _copy_table(old, new, table) for table in tables}
    new.execute(f"ANALYZE {_quoted(tables)}")
    return counts


def _copy_table(old: sqlite.SqliteConnection, new: "psycopg.Connection[Any]", table: str) -> int:
    import psycopg

    columns = dict(old.execute("SELECT name, type FROM pragma_table_info(?)", [table]))
    # Another program may have put bytes in a column of text.
    values = [f'CAST("{name}" AS TEXT)' if type == "TEXT" else f'"{name}"' for name, type in columns.items()]
    cursor = new.cursor()
    try:
        with cursor.copy(f'COPY "{table}" ({_quoted(list(columns))}) FROM STDIN') as stream:
            for row in old.stream(f'SELECT {", ".join(values)} FROM "{table}"'):
                stream.write_row(row)
    except (psycopg.DataError, psycopg.errors.ProgramLimitExceeded, sqlite3.OperationalError) as error:
        if isinstance(error, sqlite3.Error) and "decode" not in str(error):
            raise
        raise StoreError(
            f"Nothing was copied, because PostgreSQL cannot hold a row of the table {table}. It has a NUL, "
            "text that is not UTF-8, text in place of a number, or names too long for an index. "
            "Mend or delete that row, and copy again."
        ) from None
    numbered = new.execute(
        "SELECT attname FROM pg_attribute WHERE attrelid = CAST(%s AS regclass) AND attidentity <> ''",
        [table],
    )
    for (column,) in numbered.fetchall():
        [(last,)] = old.execute(
            f'SELECT max(n) FROM (SELECT max("{column}") AS n FROM "{table}" '
            "UNION ALL SELECT seq FROM sqlite_sequence WHERE name = ?)",
            [table],
        )
        if last and last > 0:
            new.execute("SELECT setval(pg_get_serial_sequence(%s, %s), %s)", (table, column, last))
    return cursor.rowcount


def backup(source: str, target: Path) -> None:
    """As the file was at one moment. Its writers go on meanwhile, and `target` appears only when whole."""
    if address.is_postgres(address.checked(source)):
        url = address.url(source)
        raise ConfigError(f"{url.shown} is PostgreSQL. Back it up with: pg_dump --schema={url.schema}")
    if os.path.lexists(target):
        raise ConfigError(f"{target} already exists, and was left alone. Name a new file.")
    with _opened(source, migrate=False) as old:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".rondel-", dir=target.parent) as folder:
            draft = Path(folder) / "backup"
            draft.touch(mode=0o600)
            try:
                old.save_as(str(draft))
            except sqlite3.Error as error:
                disk_full = error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
                raise sqlite.explain(str(target) if disk_full else source, error) from None
            sqlite.verify(str(draft), named=source)
            draft.rename(target)


@contextlib.contextmanager
def _opened(path: str, *, migrate: bool) -> Iterator[sqlite.SqliteConnection]:
    if not Path(path).is_file():
        raise ConfigError(f"There is no database file {path}.")
    with contextlib.closing(sqlite.connect(path, migrate=migrate)) as connection:
        try:
            yield connection
        except sqlite3.Error as error:
            raise sqlite.explain(path, error) from None


def _quoted(names: Sequence[str]) -> str:
    return ", ".join(f'"{name}"' for name in names)
