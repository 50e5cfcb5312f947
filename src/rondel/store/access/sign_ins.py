"""Sign-in links and sessions. They are in the database, so that every server process knows them."""

from typing import NamedTuple

from rondel.common.ids import new_id
from rondel.store.access import keys
from rondel.store.access.keys import Key
from rondel.store.transaction import Transaction, escape

LINK_SECONDS = 3_600
# A session that a link opened is an admin's with no name, so it is the shorter one.
LINK_SESSION_SECONDS = 12 * 3_600
KEY_SESSION_SECONDS = 7 * 86_400
SESSIONS_PER_KEY = 100


class Hashes(NamedTuple):
    cookie: str
    csrf: str


class SignIn(NamedTuple):
    id: str
    key: Key | None  # None where a link opened it.
    csrf_hash: str


def add_link(tx: Transaction, hash: str) -> None:
    tx.execute("DELETE FROM console_links WHERE expires_at <= ?", (tx.now(),))
    tx.execute("INSERT INTO console_links (hash, expires_at) VALUES (?, ?)", (hash, tx.now() + LINK_SECONDS))


def has_link(tx: Transaction, hash: str) -> bool:
    return bool(tx.execute("SELECT 1 FROM console_links WHERE hash = ? AND expires_at > ?", (hash, tx.now())))


def use_link(tx: Transaction, hash: str, new: Hashes) -> bool:
    """Of any number of requests with one link, only the one that deletes it gets a session."""
    if used := tx.execute("DELETE FROM console_links WHERE hash = ? RETURNING hash", (hash,)):
        _open(tx, new, "", "", LINK_SESSION_SECONDS)
    return bool(used)


def use_key(tx: Transaction, key: Key, new: Hashes) -> None:
    _open(tx, new, key.tenant or "", key.id, KEY_SESSION_SECONDS)


def _open(tx: Transaction, new: Hashes, tenant: str, key_id: str, seconds: int) -> None:
    tx.execute("DELETE FROM console_sessions WHERE expires_at <= ?", (tx.now(),))
    tx.execute(
        "DELETE FROM console_sessions WHERE key_id = ? AND hash NOT IN "
        "(SELECT hash FROM console_sessions WHERE key_id = ? ORDER BY expires_at DESC LIMIT ?)",
        (key_id, key_id, SESSIONS_PER_KEY - 1),
    )
    tx.execute(
        "INSERT INTO console_sessions (hash, csrf_hash, tenant, id, key_id, expires_at) "
        "VALUES (?, ?, ?, ?, ?, ?)",
        (*new, escape(tenant), new_id("ses"), key_id, tx.now() + seconds),
    )


def find(tx: Transaction, hash: str) -> SignIn | None:
    for id, key_id, csrf_hash in tx.execute(
        "SELECT id, key_id, csrf_hash FROM console_sessions WHERE hash = ? AND expires_at > ?",
        (hash, tx.now()),
    ):
        if not key_id:
            return SignIn(id, None, csrf_hash)
        if key := keys.with_id(tx, key_id):
            return SignIn(id, key, csrf_hash)
    return None


def revoke_links(tx: Transaction) -> int:
    """Voids the unused links, and ends the sessions that links opened. Says how many sessions there were."""
    tx.execute("DELETE FROM console_links")
    ended = tx.execute("DELETE FROM console_sessions WHERE key_id = '' RETURNING expires_at")
    return sum(expires_at > tx.now() for (expires_at,) in ended)


def close(tx: Transaction, hash: str) -> None:
    tx.execute("DELETE FROM console_sessions WHERE hash = ?", (hash,))
