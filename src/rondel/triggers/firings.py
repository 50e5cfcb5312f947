"""Turns a tick or an event into a run once, or keeps the reason why it became none."""

from typing import Any, Literal, NamedTuple

from rondel.common.clock import iso
from rondel.common.errors import RondelError
from rondel.core.entries import Identity, RunQueued
from rondel.store import conditions
from rondel.store.journals.writing import submitting
from rondel.store.transaction import Transaction, escape, pack, unescape, unpack
from rondel.triggers.settings import Trigger

SHOWN_CHARS = 1_000

Place = tuple[float, str, str]  # Of a firing in a list: its time, source and key.


class Firing(NamedTuple):
    key: str
    at: float
    message: tuple[Identity, RunQueued] | RondelError
    text: str = ""  # Kept if it becomes no run.
    user: str | None = None


class Fired(NamedTuple):
    outcome: Literal["started", "duplicate", "rejected"]
    run_id: str | None = None
    error: RondelError | None = None


def fire(tx: Transaction, trigger: Trigger, firing: Firing, stamp: str) -> Fired:
    """A run's own key would not do here: it belongs to a user, whom a changed template may name anew."""
    key = (escape(trigger.tenant), trigger.source, firing.key)
    # The upsert also locks the row.
    [(earlier,)] = tx.execute(
        """INSERT INTO firings (tenant, source, key, agent, "user", at) VALUES (?, ?, ?, ?, '', ?) """
        "ON CONFLICT (tenant, source, key) DO UPDATE SET at = firings.at RETURNING run_id",
        (*key, trigger.agent, firing.at),
    )
    if earlier:
        return Fired("duplicate", earlier)
    message = firing.message
    user = firing.user if isinstance(message, RondelError) else message[0].user
    outcome = (
        message
        if isinstance(message, RondelError)
        else submitting.submit_or_refuse(tx, *message, stamp=stamp)
    )
    fired = Fired("started", outcome) if isinstance(outcome, str) else Fired("rejected", error=outcome)
    kept = (escape(str(fired.error)[:SHOWN_CHARS]), pack(firing.text)) if fired.error else (None, None)
    tx.execute(
        'UPDATE firings SET agent = ?, "user" = ?, at = ?, run_id = ?, error = ?, body = ? '
        "WHERE tenant = ? AND source = ? AND key = ?",
        (trigger.agent, escape(user or ""), firing.at, fired.run_id, *kept, *key),
    )
    return fired


def latest(tx: Transaction, trigger: Trigger) -> tuple[float, str] | tuple[None, None]:
    """The last tick or event that became a run, and that run."""
    rows = tx.execute(
        "SELECT at, run_id FROM firings WHERE tenant = ? AND source = ? AND agent = ? AND run_id IS NOT NULL "
        "ORDER BY at DESC LIMIT 1",
        (escape(trigger.tenant), trigger.source, trigger.agent),
    )
    return (rows[0][0], rows[0][1]) if rows else (None, None)


def rejected(
    tx: Transaction, limit: int, tenant: str | None, before: Place | None
) -> list[tuple[Place | None, dict[str, Any]]]:
    tests = {"error IS NOT NULL": (), **conditions.equal({"tenant": tenant})}
    if before:
        tests["at <= ? AND (at, source, key) < (?, ?, ?)"] = (before[0], *before)
    test, values = conditions.joined(tests)
    found: list[tuple[Place | None, dict[str, Any]]] = []
    for *key, agent, user, at, error in tx.execute(
        f"""SELECT tenant, source, key, agent, "user", at, error FROM firings WHERE {test} """
        "ORDER BY at DESC, source DESC, key DESC LIMIT ?",
        (*values, limit),
    ):
        # One at a time, because a payload may be large.
        [(body,)] = tx.execute("SELECT body FROM firings WHERE tenant = ? AND source = ? AND key = ?", key)
        shown = {
            "source": key[1],
            "id": key[2],
            "agent": agent,
            "tenant": unescape(key[0]),
            "user": unescape(user) or None,
            "at": iso(at),
            "error": unescape(error),
            "text": unpack(body)[:SHOWN_CHARS] if body else "",
        }
        found.append(((float(at), key[1], key[2]), shown))
    return found
