"""Rewrites a SQLite file, so that it holds no byte of what was deleted and is no larger than it need be."""

import contextlib
import sqlite3
import time

from rondel.common.errors import StoreError
from rondel.store import address
from rondel.store.sqlite import connection as sqlite

PATIENCE_SECONDS = 30


def compact(path: str) -> None:
    """Rewrites the file, and blocks.

    `secure_delete` is not enough: it misses the copies left when rows move between pages.
    """
    if path == sqlite.MEMORY or address.is_postgres(path):
        return
    with contextlib.closing(sqlite.connect(path, migrate=False)) as connection:
        try:
            connection.execute("VACUUM")
            # Writers stand still while a checkpoint waits for a reader, so each try is short.
            connection.execute("PRAGMA busy_timeout = 250")
            deadline = time.monotonic() + PATIENCE_SECONDS
            while connection.pragma("wal_checkpoint(TRUNCATE)"):
                if time.monotonic() > deadline:
                    raise StoreError(
                        f"Another program keeps a transaction open on {path}, so the old pages cannot be "
                        "overwritten. End it."
                    )
                time.sleep(0.25)
        except sqlite3.Error as error:
            raise sqlite.explain(path, error) from None
