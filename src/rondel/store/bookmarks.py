"""Bookmarks, by which a chat client's messages lead back to the runs that they became.

They lie in `firings`, as receipts do, so that erasure and retention cover them. `source` is a digest of the
place in a conversation, and `key` names what is there.
"""

from rondel.store.receipts import Owner
from rondel.store.transaction import Transaction, escape, pack, unpack

IS_BOOKMARK = "substr(source, 1, 5) = 'chat:'"

_PREFIX = "chat:"
_LONGEST_HOLD = 15  # Seconds, in case the server that holds a run dies.
_INSERT = (
    'INSERT INTO firings (tenant, source, key, agent, "user", at, body) VALUES (?, ?, ?, ?, ?, ?, ?) '
    "ON CONFLICT (tenant, source, key) DO UPDATE SET at = firings.at RETURNING body"
)


def add(tx: Transaction, owner: Owner, place: str, key: str, value: str = "") -> str:
    """The value that is stored there, which is the first that was given."""
    row = (escape(owner.tenant), _PREFIX + place, key, owner.agent, escape(owner.user or ""), tx.now())
    return str(unpack(tx.execute(_INSERT, (*row, pack([value])))[0][0])[0])


def remove(tx: Transaction, tenant: str, place: str, key: str) -> None:
    sql = "DELETE FROM firings WHERE tenant = ? AND source = ? AND key = ?"
    tx.execute(sql, (escape(tenant), _PREFIX + place, key))


def hold(tx: Transaction, owner: Owner, run_id: str) -> str:
    """Asks every worker to start none of the run's calls. Gives the key for `release`."""
    add(tx, owner, f"held:{run_id}", until := str(tx.now() + _LONGEST_HOLD))
    return until


def release(tx: Transaction, tenant: str, run_id: str, key: str) -> None:
    remove(tx, tenant, f"held:{run_id}", key)


def is_held(tx: Transaction, tenant: str, run_id: str) -> bool:
    return any(float(until) > tx.now() for until in at(tx, tenant, f"held:{run_id}", 1))


def at(tx: Transaction, tenant: str, place: str, most: int) -> list[str]:
    """The last keys, in falling order. An id starts with its time, so that is the newest first."""
    sql = "SELECT key FROM firings WHERE tenant = ? AND source = ? ORDER BY key DESC LIMIT ?"
    return [key for (key,) in tx.execute(sql, (escape(tenant), _PREFIX + place, most))]
