"""Where a runtime's tools keep their files, and which files there are the database's own."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rondel.settings.tools.toolset import Site
from rondel.store import address
from rondel.store.access.vault import KEY_FILE_ENDING
from rondel.store.sqlite.connection import MEMORY


@contextlib.contextmanager
def site_of(db: str) -> Iterator[Site]:
    if db == MEMORY:
        with tempfile.TemporaryDirectory(prefix="rondel-", ignore_cleanup_errors=True) as folder:
            yield Site(Path(folder).resolve())
    elif address.is_postgres(db):
        yield Site(Path.cwd())
    else:
        path = Path(db).resolve()
        yield Site(
            path.parent,
            [Path(f"{path}{ending}") for ending in ("", "-wal", "-shm", "-journal", KEY_FILE_ENDING)],
        )
