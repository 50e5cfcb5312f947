"""People's credentials for other services. They are encrypted with a key that the database does not hold."""

import asyncio
import functools
import logging
import os
import secrets
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from rondel.common.clock import iso
from rondel.common.errors import ConfigError
from rondel.store import address
from rondel.store.database import Database
from rondel.store.sqlite.connection import MEMORY
from rondel.store.transaction import Transaction, escape, pack

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

log = logging.getLogger("rondel")

KEY_VARIABLE = "RONDEL_SECRET_KEY"
KEY_FILE_ENDING = "-key"

_KEY_CHARS = 32
_NONCE_BYTES = 12
_SHORT_LIVED_PER_PERSON = 50
_THEIRS = 'tenant = ? AND "user" = ?'


class CredentialId(NamedTuple):
    tenant: str
    user: str
    name: str

    @property
    def stored(self) -> tuple[str, str, str]:
        return escape(self.tenant), escape(self.user), self.name


class Vault:
    db: Database  # Set when the runtime opens.

    def __init__(self, path: str, env: Mapping[str, str], url: str) -> None:
        self.url = url  # Where people's browsers reach the HTTP service, to sign in.
        self._path, self._given = path, env.get(KEY_VARIABLE)
        self.secrets = [self._given] if self._given else []

    async def unlock(self) -> None:
        """Raises ConfigError if there is no key."""
        await asyncio.to_thread(lambda: self._cipher)

    async def get(self, credential: CredentialId) -> str | None:
        return await self.db.read(self._get, credential)

    async def replace(
        self,
        credential: CredentialId,
        expected: str | None,
        value: str | None,
        service: str,
        seconds: float | None,
    ) -> bool:
        """Only if `expected` is what is stored. None deletes it. With `seconds`, it lasts that long."""
        return await self.db.write(self._replace, credential, expected, value, service, seconds)

    async def is_erased(self, run_id: str) -> bool:
        sql = "SELECT 1 FROM runs JOIN threads ON threads.n = runs.thread WHERE id = ? AND erased_at IS NULL"
        return not await self.db.read(lambda tx: tx.execute(sql, (run_id,)))

    def _get(self, tx: Transaction, credential: CredentialId) -> str | None:
        from cryptography.exceptions import InvalidTag

        rows = tx.execute(
            f"SELECT value FROM credentials WHERE {_THEIRS} AND name = ? "
            "AND (expires_at IS NULL OR expires_at > ?)",
            (*credential.stored, tx.now()),
        )
        if not rows:
            return None
        sealed = bytes(rows[0][0])
        try:
            return self._cipher.decrypt(
                sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], pack(credential)
            ).decode()
        except (InvalidTag, ValueError):
            log.warning(
                "A sign-in was stored under another %s, so its person must sign in again.", KEY_VARIABLE
            )
            return None

    def _replace(
        self,
        tx: Transaction,
        credential: CredentialId,
        expected: str | None,
        value: str | None,
        service: str,
        seconds: float | None,
    ) -> bool:
        person = credential.stored[:2]
        tx.lock_name(f"credentials {person}")
        # An erasure holds no name, so the row's own lock keeps this from writing back what that deletes.
        tx.lock(f"SELECT 1 FROM credentials WHERE {_THEIRS} AND name = ?", credential.stored)
        if self._get(tx, credential) != expected:
            return False
        tx.execute(f"DELETE FROM credentials WHERE {_THEIRS} AND name = ?", credential.stored)
        if value is not None:
            # Its id is sealed in too, so a row that is moved to another person does not open.
            nonce = os.urandom(_NONCE_BYTES)
            sealed = nonce + self._cipher.encrypt(nonce, value.encode(), pack(credential))
            tx.execute(
                'INSERT INTO credentials (tenant, "user", name, service, value, at, expires_at) '
                "VALUES (?, ?, ?, ?, ?, ?, ?)",
                (*credential.stored, service, sealed, tx.now(), seconds and tx.now() + seconds),
            )
        short_lived = f"FROM credentials WHERE {_THEIRS} AND expires_at IS NOT NULL"
        tx.execute(
            f"DELETE {short_lived} AND name NOT IN "
            f"(SELECT name {short_lived} AND expires_at > ? ORDER BY at DESC LIMIT ?)",
            (*person, *person, tx.now(), _SHORT_LIVED_PER_PERSON),
        )
        return True

    @functools.cached_property
    def _cipher(self) -> "AESGCM":
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM
        from cryptography.hazmat.primitives.hashes import SHA256
        from cryptography.hazmat.primitives.kdf.hkdf import HKDF

        if len(key := self._given or self._own_key()) < _KEY_CHARS:
            raise ConfigError(
                f"Sign-ins are stored encrypted, and need a key of {_KEY_CHARS} characters or more in "
                f"{KEY_VARIABLE}, the same for every process. `openssl rand -hex 32` makes one."
            )
        return AESGCM(HKDF(SHA256(), 32, None, b"rondel credentials").derive(os.fsencode(key)))

    def _own_key(self) -> str:
        """All who use an SQLite file are on one machine, so they can share a key in a file beside it."""
        if self._path == MEMORY:
            return secrets.token_hex(32)
        if address.is_postgres(self._path):
            return ""
        path = Path(f"{Path(self._path).resolve()}{KEY_FILE_ENDING}")
        try:
            if not path.exists():
                # It appears whole, and of two processes that make one at once, both read the first's.
                with tempfile.NamedTemporaryFile("w", dir=path.parent) as new, suppress(FileExistsError):
                    new.write(secrets.token_hex(32))
                    new.flush()
                    os.fsync(new.fileno())
                    os.link(new.name, path)
            return path.read_text().strip()
        except OSError as error:
            raise ConfigError(
                f"The key in {path} cannot be used: {error.strerror}. Set {KEY_VARIABLE}."
            ) from None


def held_for(tx: Transaction, tenant: str, user: str) -> list[dict[str, Any]]:
    """For an export, which names each service and never holds a credential."""
    rows = tx.execute(
        f"SELECT service, max(at) FROM credentials WHERE {_THEIRS} AND expires_at IS NULL "
        "GROUP BY service ORDER BY service",
        (escape(tenant), escape(user)),
    )
    return [{"server": service, "updated_at": iso(at)} for service, at in rows]
