"""What the `db` setting may be."""

import os

from rondel.core import checks
from rondel.core.errors import ConfigError


def checked(db: str | os.PathLike[str]) -> str:
    path = checks.text("db", os.fspath(db) if isinstance(db, os.PathLike) else db)
    if "://" in path:
        # The rest of the address may hold a password.
        raise ConfigError(
            f"db cannot be a {path.partition('://')[0]}:// address. Give the path of a SQLite file."
        )
    if not path or not path.isprintable():
        raise ConfigError(
            f"db must be the path of a file, not {path!r}. In TOML, write paths with / or in 'single quotes'."
        )
    return path


def secrets_in(db: str) -> list[str]:
    return []
