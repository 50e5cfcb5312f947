"""What the `db` setting may be: the path of a SQLite file, or a PostgreSQL URL."""

import os
import re
from typing import NamedTuple
from urllib.parse import unquote

from rondel.common import checks
from rondel.common.errors import ConfigError

DEFAULT_SCHEMA = "rondel"

_SCHEMES = ("postgresql://", "postgres://")
# As libpq reads it. It allows several hosts, and a ? or a # in a password.
_URL = re.compile(r"\w+://(?:[^@/:]*(?::(?P<password>[^@/]*))?@)?(?P<place>[^@?]*)(?:\?(?P<query>[^@]*))?")
_SCHEMA = re.compile("(?!pg_)[a-z_][a-z0-9_]{0,49}")


class Url(NamedTuple):
    for_libpq: str
    schema: str
    shown: str  # With no user, password or option.


def checked(db: str | os.PathLike[str]) -> str:
    path = checks.text("db", os.fspath(db) if isinstance(db, os.PathLike) else db)
    if is_postgres(path):
        url(path)
    elif "://" in path:
        # The rest of the address may hold a password.
        raise ConfigError(
            f"db cannot be a {path.partition('://')[0]}:// address. "
            "Give the path of a SQLite file, or an address that starts with postgresql://."
        )
    elif path.startswith(("postgresql:/", "postgres:/")) or re.search(r"(^|\s)(dbname|password)=", path):
        raise ConfigError("Give a PostgreSQL address as text, in the form postgresql://USER@HOST/DATABASE.")
    elif not path or not path.isprintable():
        raise ConfigError(
            f"db must be the path of a file, not {path!r}. In TOML, write paths with / or in 'single quotes'."
        )
    return path


def is_postgres(db: str) -> bool:
    return db.startswith(_SCHEMES)


def url(db: str) -> Url:
    if not db.isprintable() or not (parts := _URL.fullmatch(db)):
        raise ConfigError(
            "db is not a valid PostgreSQL address. Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE on "
            "one line, with %40 for an @, %2F for a / and %25 for a % in the user or the password."
        )
    options = _options(parts)
    schema = next((unquote(value) for name, value in options if name == "schema"), DEFAULT_SCHEMA)
    if not _SCHEMA.fullmatch(schema):
        raise ConfigError(
            "The schema in db must be 1 to 50 lower-case letters, digits and underscores, "
            "and start with neither a digit nor pg_."
        )
    query = "&".join(f"{name}={value}" for name, value in options if name != "schema")
    shown = f"postgresql://{parts['place']}" + ("" if schema == DEFAULT_SCHEMA else f"?schema={schema}")
    return Url(db[: parts.end("place")] + (query and f"?{query}"), schema, shown)


def shown(db: str) -> str:
    """Fit for a message."""
    return url(db).shown if is_postgres(db) else db


def secrets_in(db: str) -> list[str]:
    if not is_postgres(db) or not (parts := _URL.fullmatch(db)):
        return []
    written = [parts["password"], *(value for name, value in _options(parts) if name.endswith("password"))]
    found = [form for one in written if one for form in (one, unquote(one))]
    return list(dict.fromkeys(filter(None, [*found, os.environ.get("PGPASSWORD")])))


def _options(parts: re.Match[str]) -> list[tuple[str, str]]:
    return [option.partition("=")[::2] for option in (parts["query"] or "").split("&") if option]
