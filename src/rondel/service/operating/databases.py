"""A database as a whole, with no runtime open on it."""

import os
from pathlib import Path

from rondel.common.errors import StoreError
from rondel.store import address, copying
from rondel.store.sqlite import connection as sqlite

MEMORY = sqlite.MEMORY
shown, copy, backup = address.shown, copying.copy, copying.backup


def exists(db: str) -> bool:
    """Whether a SQLite file is there. A PostgreSQL database is assumed to be, and is not contacted."""
    return address.is_postgres(db) or Path(db).exists()


def check(db: str) -> str:
    if db == sqlite.MEMORY:
        return "in memory, so nothing is kept"
    if address.is_postgres(db):
        from rondel.store.postgres import connection as postgres

        return postgres.verify(db)
    path = Path(db).absolute()
    existing = next(place for place in (path, *path.parents) if place.exists())
    if not os.access(existing, os.W_OK) or (existing != path and not existing.is_dir()):
        raise StoreError(
            f"{existing} cannot be written to. Change its permissions, or set db to another file."
        )
    if existing != path:
        return f"{db} will be made on first use"
    sqlite.verify(db)
    return f"{db} is sound"
