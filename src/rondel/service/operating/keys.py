"""API keys."""

import hashlib
import secrets
import time

from rondel.common import checks
from rondel.common.errors import ConfigError
from rondel.common.ids import new_id
from rondel.intake import submission
from rondel.service.base import Base
from rondel.settings.server import ROLES, Role
from rondel.settings.tenant import DEFAULT_TENANT
from rondel.store.access import keys

Key = keys.Key
PREFIX = "rk_"
_NAME_CHARS = 100


async def create(
    service: Base, role: Role, *, tenant: str | None = None, user: str | None = None, name: str | None = None
) -> tuple[Key, str]:
    """The record, and the key itself, which is stored nowhere."""
    checks.choice("role", role, ROLES)
    tenant, user = submission.name("tenant", tenant), submission.name("user", user)
    if role == "user" and user is None:
        raise ConfigError("A key with the role 'user' acts as one person. Name them with --user.")
    if role != "user" and user is not None:
        raise ConfigError(f"A key with the role {role!r} is not bound to a user. Leave --user out.")
    if name is not None and len(checks.text("name", name)) > _NAME_CHARS:
        raise ConfigError(f"A key's name must be at most {_NAME_CHARS} characters long.")
    secret = PREFIX + secrets.token_hex(24)
    key = Key(new_id("key"), role, tenant_for(role, tenant), user, name or None, time.time())
    await service._db.write(keys.add, key, hashed(secret))
    return key, secret


async def find(service: Base, secret: str) -> Key | None:
    """None for a key that is unknown or revoked."""
    return await service._db.read(keys.with_hash, hashed(secret))


async def every(service: Base, tenant: str | None = None) -> list[Key]:
    return await service._db.read(keys.every, tenant)


async def revoke(service: Base, id: str) -> Key:
    return await service._db.write(keys.revoke, id)


def tenant_for(role: str, named: str | None) -> str | None:
    return DEFAULT_TENANT if named is None and role != "admin" else named


def hashed(secret: str) -> str:
    # A key is 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
