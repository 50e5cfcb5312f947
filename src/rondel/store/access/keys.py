"""API keys, stored as hashes."""

from typing import Any, NamedTuple

from rondel.common.clock import iso
from rondel.common.errors import NotFound
from rondel.settings.server import Role
from rondel.store.access import audit
from rondel.store.transaction import Transaction, escape, unescape

_COLUMNS = 'id, role, tenant, "user", name, created_at, revoked_at'


class Key(NamedTuple):
    id: str
    role: Role
    tenant: str | None  # None spans tenants.
    user: str | None
    name: str | None
    created_at: float
    revoked_at: float | None = None

    def to_json(self) -> dict[str, Any]:
        revoked = None if self.revoked_at is None else iso(self.revoked_at)
        return self._asdict() | {"created_at": iso(self.created_at), "revoked_at": revoked}


def add(tx: Transaction, key: Key, hash: str) -> None:
    names = [escape(name or "") for name in (key.tenant, key.user, key.name)]
    tx.execute(
        f"INSERT INTO api_keys ({_COLUMNS}, hash) VALUES (?, ?, ?, ?, ?, ?, NULL, ?)",
        (key.id, key.role, *names, key.created_at, hash),
    )
    _audit(tx, "key.created", key)


def with_hash(tx: Transaction, hash: str) -> Key | None:
    return next(iter(_select(tx, "hash = ? AND revoked_at IS NULL", hash)), None)


def with_id(tx: Transaction, id: str) -> Key | None:
    return next(iter(_select(tx, "id = ? AND revoked_at IS NULL", id)), None)


def every(tx: Transaction, tenant: str | None) -> list[Key]:
    """Oldest first, with the revoked ones."""
    return _select(tx, "TRUE") if tenant is None else _select(tx, "tenant = ?", tenant)


def of_user(tx: Transaction, tenant: str, user: str) -> list[Key]:
    return _select(tx, 'tenant = ? AND "user" = ?', tenant, user)


def revoke(tx: Transaction, id: str) -> Key:
    revoked = tx.execute(
        "UPDATE api_keys SET revoked_at = ? WHERE id = ? AND revoked_at IS NULL RETURNING id",
        (tx.now(), escape(id)),
    )
    if found := _select(tx, "id = ?", id):
        if revoked:
            _audit(tx, "key.revoked", found[0])
        return found[0]
    # What was given may be the key itself, so it is not repeated.
    raise NotFound("There is no key with that id. Ids start with key_, and `rondel keys list` shows them.")


def _audit(tx: Transaction, action: str, key: Key) -> None:
    audit.record(
        tx, action, tenant=key.tenant or "", user=key.user, details={"key": key.id, "role": key.role}
    )


def _select(tx: Transaction, where: str, *values: str) -> list[Key]:
    rows = tx.execute(
        f"SELECT {_COLUMNS} FROM api_keys WHERE {where} ORDER BY created_at, id", [*map(escape, values)]
    )
    return [
        Key(id, role, unescape(tenant) or None, unescape(user) or None, unescape(name) or None, made, revoked)
        for id, role, tenant, user, name, made, revoked in rows
    ]
