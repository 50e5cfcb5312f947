"""What a transaction may ask of its database, and how text is kept in any of them."""

import json
import re
from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from rondel.common import jsontext
from rondel.common.errors import ConfigError, StoreError

_KEY_BYTES = 2_400
NAMES_TOO_LONG = (
    f"On PostgreSQL, a tenant, a user and a thread or id may have {_KEY_BYTES:,} bytes together. "
    "Use shorter ones."
)

Signal = tuple[str, tuple[str, ...]]  # To whom, and the note.


class Busy(StoreError):
    """The database is locked or out of reach for now. The same transaction may succeed later."""


class Transaction(Protocol):
    """SQL is written once, with `?` for parameters, in what SQLite and PostgreSQL have in common."""

    dialect: str  # "sqlite" or "postgres"
    signals: list[Signal] | None  # Those for after the commit, where Valkey carries them.

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]: ...

    def execute_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    def append(self, sql: str, parameters: Sequence[Any]) -> None:
        """An INSERT whose row is numbered in the order of the commits, so that a cursor misses none.

        It may be put off until the commit. This transaction can neither read the row nor take it back.
        """

    def lock(self, sql: str, parameters: Sequence[Any] = (), *, wait: bool = True) -> list[Any]:
        """A SELECT whose rows nobody else can change until this transaction ends.

        In a join, that holds for the first table only. Without `wait`, rows that others hold are left out.
        """

    def lock_name(self, name: str, *, shared: bool = False) -> None:
        """Holds a name until this transaction ends, for a decision that has no row to lock."""

    def now(self) -> float:
        """The clock that leases are measured on, which all workers share."""


def check_key(tx: Transaction, *names: str) -> None:
    """An entry in one of PostgreSQL's indexes holds about 2,700 bytes."""
    if tx.dialect == "postgres" and len("".join(names).encode()) > _KEY_BYTES:
        raise ConfigError(NAMES_TOO_LONG)


def marks(values: Sequence[Any]) -> str:
    return ",".join("?" * len(values))


def pack(value: Any) -> bytes:
    """Bytes, because no database's text type holds both NUL and half a surrogate pair."""
    return jsontext.dumps(value).encode("utf-8", "surrogatepass")


def unpack(stored: bytes) -> Any:
    return json.loads(stored.decode("utf-8", "surrogatepass"))


_AWKWARD = re.compile("[\\\\\x00\ud800-\udfff]")
_ESCAPED = re.compile(r"\\u([0-9a-f]{4})")


def escape(name: str) -> str:
    """A name for a text column. Two different names never meet."""
    return _AWKWARD.sub(_escaped, name)


def _escaped(found: re.Match[str]) -> str:
    return f"\\u{ord(found[0]):04x}"


def unescape(stored: str) -> str:
    return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), stored)
