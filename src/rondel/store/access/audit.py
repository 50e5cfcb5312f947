"""The audit: who did what, under pseudonyms and with no message text."""

import hmac
import json
import re
import secrets
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rondel.common.clock import iso
from rondel.common.signatures import is_on_behalf, on_behalf
from rondel.core.entries import Identity
from rondel.store.conditions import distinct, joined
from rondel.store.transaction import Transaction, escape, marks, unescape

FIELDS = ("id", "at", "tenant", "action", "user", "by", "run_id", "details")

_MINTED_ID = re.compile(r"[a-z]+_[0-9a-f]{27}")
# Details whose words come from code or settings. Any other text might be a person's, and is hashed.
_PLAIN = frozenset({"agent", "allow", "edited", "role", "same", "skipped", "tool"})
_LINK = "tenant = ? AND name_hash = ?"


class AuditFilter(NamedTuple):
    """Narrows a search. None matches everything. `user` and `by` are names."""

    tenant: str | None = None
    user: str | None = None
    by: str | None = None
    pseudonym: str | None = None
    action: str | None = None
    run_id: str | None = None
    since: float | None = None
    until: float | None = None


def record(
    tx: Transaction,
    action: str,
    *,
    tenant: str,
    user: str | None = None,
    by: str | None = None,
    run_id: str | None = None,
    details: Mapping[str, Any] | None = None,
) -> str | None:
    """`user` is whom it concerns, and `by` is who did it. Gives the user's pseudonym."""
    tenant = escape(tenant)
    subject, salt = _pseudonym(tx, tenant, user) if user else (None, secrets.token_hex(16))
    actor = _pseudonym(tx, tenant, by)[0] if by else None
    if user and by and is_on_behalf(by, user):
        # The shared salt is how `unlink` finds this name, which holds the user's.
        tx.execute(f"UPDATE pseudonyms SET salt = ? WHERE {_LINK}", (salt, *_links(tx, tenant, by)[0]))
    said = {name: one if name in _PLAIN else _hashed(one, salt) for name, one in (details or {}).items()}
    tx.append(
        "INSERT INTO audit (tenant, at, action, subject, actor, run_id, details) "
        "VALUES (?, ?, ?, ?, ?, ?, ?)",
        (tenant, tx.now(), action, subject, actor, run_id, json.dumps(said, separators=(",", ":"))),
    )
    return subject


def record_for_run(
    tx: Transaction, action: str, who: Identity, details: Mapping[str, Any], by: str | None = None
) -> None:
    record(tx, action, tenant=who.tenant, user=who.user, by=by, run_id=who.id, details=details)


def unlink(tx: Transaction, tenant: str, user: str, signatures: Collection[str] = ()) -> None:
    """Their rows stay, and nothing leads to them any more from their name, or from one `on_behalf` of them.

    Release 0.1.0 did not tie the latter to the user, so those are looked for under each of `signatures`.
    """
    tenant = escape(tenant)
    for link in _links(tx, tenant, user):
        for _, salt in _linked(tx, link):
            tx.execute("DELETE FROM pseudonyms WHERE tenant = ? AND salt = ?", (tenant, salt))
    names = [name for one in signatures if is_on_behalf(name := on_behalf(one, user), user)]
    links = [link for name in names for link in _links(tx, tenant, name)]
    tx.execute_many(f"DELETE FROM pseudonyms WHERE {_LINK}", links)


def search(tx: Transaction, which: AuditFilter, after: int, limit: int) -> list[dict[str, Any]]:
    """Oldest first."""
    tenant = None if which.tenant is None else escape(which.tenant)
    # The empty text keeps SQLite from the tenant's index where another one finds fewer rows.
    narrow = any((which.user, which.by, which.pseudonym, which.run_id))
    tests: dict[str, list[Any]] = {
        "n > ?": [after],
        "tenant || '' = ?" if narrow else "tenant = ?": [tenant],
        "(subject = ? OR actor = ?)": [which.pseudonym and escape(which.pseudonym)] * 2,
        "run_id = ?": [which.run_id and escape(which.run_id)],
        "at >= ?": [which.since],
        "at < ?": [which.until],
    }
    for column, name in (("subject", which.user), ("actor", which.by)):
        if name is not None:
            known = [row[0] for link in _links(tx, tenant, name) for row in _linked(tx, link)] or [""]
            tests[f"{column} IN ({marks(known)})"] = known
    if which.action is not None:
        # "approval" stands for approval.approved and its siblings.
        every = distinct(tx, "audit", "action", {})
        if not (meant := [one for one in every if f"{one}.".startswith(f"{which.action}.")]):
            return []
        column = "action || ''" if narrow else "action"
        tests[f"{column} IN ({marks(meant)})"] = meant
    where, values = joined({test: given for test, given in tests.items() if given[0] is not None})
    rows = tx.execute(
        "SELECT n, at, tenant, action, subject, actor, run_id, details FROM audit "
        f"WHERE {where} ORDER BY n LIMIT ?",
        (*values, limit),
    )
    return [
        dict(zip(FIELDS, (n, iso(at), unescape(owner) or None, *rest, json.loads(details)), strict=True))
        for n, at, owner, *rest, details in rows
    ]


def _pseudonym(tx: Transaction, tenant: str, name: str) -> tuple[str, str]:
    """With its salt. Both are made at first use."""
    while not (links := _links(tx, tenant, name)):
        tx.execute(
            "INSERT INTO audit_secrets (tenant, secret) VALUES (?, ?) ON CONFLICT DO NOTHING",
            (tenant, secrets.token_hex(32)),
        )
    while not (rows := _linked(tx, links[0])):
        tx.execute(
            "INSERT INTO pseudonyms (tenant, name_hash, pseudonym, salt) VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING",
            (*links[0], f"psn_{secrets.token_hex(12)}", secrets.token_hex(16)),
        )
    return rows[0][0], rows[0][1]


def _links(tx: Transaction, tenant: str | None, name: str) -> list[tuple[str, str]]:
    test, values = ("TRUE", []) if tenant is None else ("tenant = ?", [tenant])
    rows = tx.execute(f"SELECT tenant, secret FROM audit_secrets WHERE {test}", values)
    return [(owner, _keyed(secret, name)) for owner, secret in rows]


def _linked(tx: Transaction, link: tuple[str, str]) -> list[Any]:
    return tx.execute(f"SELECT pseudonym, salt FROM pseudonyms WHERE {_LINK}", link)


def _hashed(value: Any, salt: str) -> Any:
    """An application may choose a memory's id, and a model makes up the keys of a profile."""
    if isinstance(value, str):
        return value if _MINTED_ID.fullmatch(value) else f"#{_keyed(salt, value)[:16]}"
    if isinstance(value, Mapping):
        return {name: _hashed(one, salt) for name, one in value.items()}
    return [_hashed(one, salt) for one in value] if isinstance(value, list | tuple) else value


def _keyed(secret: str, text: str) -> str:
    return hmac.digest(secret.encode(), text.encode("utf-8", "surrogatepass"), "sha256").hex()[:32]
