"""Receipts of an HTTP client's calls, each of which it may send several times.

They lie in `firings`, beside those of ticks and webhooks, so that erasure and retention cover them. `source`
is the request's fingerprint, `key` tells identical calls apart, and `at` is when the receipt lapses.
"""

from typing import NamedTuple

from rondel.common.ids import new_id
from rondel.store.transaction import Transaction, escape, pack, unpack

_PREFIX = "call:"
_ONE = "tenant = ? AND source = ? AND key = ?"


class Owner(NamedTuple):
    tenant: str
    agent: str
    user: str | None


class Attempt(NamedTuple):
    fingerprint: str
    number: int  # 0 is the first.
    seconds: float  # Within which the next would come.
    abandoned: bool  # Its client has already hung up.
    turned_away: bool  # The attempt before it may have been refused before it got a receipt.


class Receipt(NamedTuple):
    """One call of a client, which all its attempts share."""

    key: str
    first: int  # The lowest and the highest numbers of the attempts that have arrived.
    last: int
    answered: bool = False


def arrive(tx: Transaction, owner: Owner, attempt: Attempt) -> Receipt:
    """The call that this attempt belongs to, which is a new one if there is none."""
    place = (escape(owner.tenant), _PREFIX + attempt.fingerprint)
    known: list[Receipt] = []
    if attempt.number or attempt.abandoned:
        tx.lock_name(place[1])
        sql = "SELECT key, body FROM firings WHERE tenant = ? AND source = ? AND at > ? ORDER BY at DESC"
        known = [Receipt(key, *unpack(body)) for key, body in tx.execute(sql, (*place, tx.now())) if body]
    found = _match(known, attempt) or Receipt(new_id("call"), attempt.number, attempt.number)
    call = Receipt(found.key, min(found.first, attempt.number), max(found.last, attempt.number))
    tx.execute(
        'INSERT INTO firings (tenant, source, key, agent, "user", at, body) VALUES (?, ?, ?, ?, ?, ?, ?) '
        "ON CONFLICT (tenant, source, key) DO UPDATE SET at = excluded.at, body = excluded.body",
        (*place, call.key, owner.agent, escape(owner.user or ""), tx.now() + attempt.seconds, pack(call[1:])),
    )
    # Each call clears the lapsed receipts among a 256th of the fingerprints, which the primary key finds.
    near = place[1][: len(_PREFIX) + 2]
    sql = "SELECT tenant, source, key FROM firings WHERE tenant = ? AND source > ? AND source < ? AND at <= ?"
    if lapsed := tx.lock(sql, (place[0], near, near + "g", tx.now()), wait=False):
        tx.execute_many(f"DELETE FROM firings WHERE {_ONE}", lapsed)
    return call


def _match(known: list[Receipt], attempt: Attempt) -> Receipt | None:
    """A call has each number once, so the repeats of identical calls each find a call of their own."""
    # A server that was stalled may read a client's attempts out of order.
    if attempt.abandoned and (overtaken := [call for call in known if call.first > attempt.number]):
        return overtaken[0]
    earlier = [call for call in known if call.last < attempt.number]
    # An answer can be lost on its way, but a call that has had none is the likelier one.
    if unanswered := [call for call in earlier if not call.answered]:
        return unanswered[0]
    return earlier[0] if earlier and not attempt.turned_away else None


def answer(tx: Transaction, tenant: str, fingerprint: str, call: Receipt) -> None:
    """It changes nothing if a later attempt has arrived meanwhile."""
    tx.execute(
        f"UPDATE firings SET body = ? WHERE {_ONE} AND body = ?",
        (
            pack(call._replace(answered=True)[1:]),
            escape(tenant),
            _PREFIX + fingerprint,
            call.key,
            pack(call[1:]),
        ),
    )
