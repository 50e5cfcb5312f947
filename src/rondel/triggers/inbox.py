"""Turns the rows that other programs insert into runs. A row and its run are one write."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rondel import reading
from rondel.common import checks, jsontext
from rondel.common.clock import iso
from rondel.common.errors import ConfigError, RondelError, nearest
from rondel.core.entries import Identity, RunQueued
from rondel.intake import submission
from rondel.store.journals.writing import submitting
from rondel.store.transaction import Transaction, escape, unescape
from rondel.triggers import firings

# A batch holds the write lock, so it is kept short.
BATCH_ROWS = 100
_BATCH_BYTES = 5_000_000
UNSERVED_SECONDS = 3600

# These repeat the conditions of the table's indexes.
_OPEN = "run_id IS NULL AND (error IS NULL OR unserved = 1)"
_UNMARKED = "run_id IS NULL AND error IS NULL"
_AGENT_OF_ROW = "(SELECT agent FROM inbox WHERE id = ?)"
_LAST_INSTANT = 253_402_300_799  # The end of the year 9999.


class Taken(NamedTuple):
    started: int
    marked: int


class _Unserved(NamedTuple):
    """The rows with the same agent as `row`, up to an instant."""

    row: int
    until: float | None
    reason: str


def unregistered(tx: Transaction, agents: Sequence[str]) -> list[str]:
    known = _known(tx)
    return [agent for agent in agents if agent not in known]


def register(tx: Transaction, agents: Sequence[str]) -> None:
    tx.execute_many(
        "INSERT INTO inbox_agents (agent) VALUES (?) ON CONFLICT DO NOTHING", [(agent,) for agent in agents]
    )


def has_work(tx: Transaction, agents: Sequence[str]) -> bool:
    """Only reads, and only from indexes, however many rows wait for other workers."""
    return any(
        tx.execute(f"SELECT 1 FROM inbox WHERE agent = ? AND {_OPEN} LIMIT 1", (agent,)) for agent in agents
    ) or any(_unserved(tx, agents))


def take(tx: Transaction, max_chars: Mapping[str, int]) -> Taken:
    """For these agents, each with its `max_input_chars`."""
    agents = list(max_chars)
    query = f"SELECT id, agent FROM inbox WHERE agent = ? AND {_OPEN} ORDER BY id LIMIT ?"
    # In one order, so that no two workers deadlock.
    due = sorted(row for agent in sorted(agents) for row in tx.lock(query, (agent, BATCH_ROWS)))
    started = marked = size = 0
    for id, agent in due[:BATCH_ROWS]:
        [row] = tx.execute(
            'SELECT input, context, tenant, "user", thread, key, delay, created_at '
            "FROM inbox_bytes WHERE id = ?",
            (id,),
        )
        try:
            outcome = submitting.submit_or_refuse(tx, *_message(agent, max_chars[agent], row, tx.now()))
        except ConfigError as error:
            outcome = error
        if isinstance(outcome, RondelError):
            marked += 1
            tx.execute("UPDATE inbox SET error = ?, unserved = 0 WHERE id = ?", (_reason(outcome), id))
        else:
            started += 1
            tx.execute(
                "UPDATE inbox SET run_id = ?, input = NULL, context = NULL, error = NULL, unserved = 0, "
                "tenant = coalesce(tenant, ?) WHERE id = ?",
                (outcome, submission.DEFAULT_TENANT, id),
            )
        if (size := size + len(row[0] or b"") + len(row[1] or b"")) > _BATCH_BYTES:
            break
    return Taken(started, marked + _mark_unserved(tx, agents))


def _message(
    agent: str, max_chars: int, row: Sequence[Any], now: float
) -> tuple[Identity, RunQueued, str | None]:
    input, context, tenant, user, thread, key, delay, created_at = row
    who = submission.identity(
        agent, user=_name("user", user), tenant=_name("tenant", tenant), thread=_name("thread", thread)
    )
    wait = _delay(delay)
    queued = submission.first_entry(
        reading.decode(input or b""),
        None if context is None else _context(context),
        delay=max(0, wait - max(0, now - created_at)),
        trigger="inbox",
        max_chars=max_chars,
    )
    return who, queued, submission.name("key", _name("key", key))


def _name(column: str, stored: bytes | None) -> str | None:
    # No guessing of encodings here: two users' names must never become one.
    try:
        return None if stored is None else stored.decode()
    except UnicodeDecodeError:
        raise ConfigError(f"{column} is not UTF-8 text.") from None


def _context(stored: bytes) -> Any:
    try:
        return jsontext.parse(reading.decode(stored))
    except ValueError as error:
        raise ConfigError(f"context is not valid JSON: {error}.") from None


def _delay(stored: bytes | None) -> float:
    try:
        return checks.pause("delay", float(stored or 0))
    except ValueError:
        raise ConfigError("delay must be a number of seconds, 0 or more.") from None


def _reason(error: object) -> str:
    return escape(str(error)[: firings.SHOWN_CHARS])


def _known(tx: Transaction) -> set[str]:
    return {agent for (agent,) in tx.execute("SELECT agent FROM inbox_agents")}


def _unserved(tx: Transaction, agents: Sequence[str]) -> Iterator[_Unserved]:
    """Steps through the index from one agent's oldest row to the next agent's."""
    query = f"SELECT id FROM inbox WHERE {_UNMARKED} AND {{}} ORDER BY agent, id LIMIT 1"
    rows = tx.execute(query.format("TRUE"))
    known = _known(tx) | set(agents) if rows else set()
    cutoff = tx.now() - UNSERVED_SECONDS
    kept = "The row will still be taken if a worker with that agent starts."
    while rows:
        [(id,)] = rows
        [(stored,)] = tx.execute("SELECT agent FROM inbox_bytes WHERE id = ?", (id,))
        agent = _shown(stored)[:200]
        if agent not in known:
            yield _Unserved(id, None, f"No worker has had an agent {agent!r}. {nearest(agent, known)} {kept}")
        elif agent not in agents and tx.execute(
            "SELECT 1 FROM inbox WHERE id = ? AND created_at < ?", (id, cutoff)
        ):
            yield _Unserved(id, cutoff, f"No worker with the agent {agent!r} came for an hour. {kept}")
        rows = tx.execute(query.format(f"agent > {_AGENT_OF_ROW}"), (id,))


def _mark_unserved(tx: Transaction, agents: Sequence[str]) -> int:
    marked = 0
    for row, until, reason in _unserved(tx, agents):
        test, values = ("TRUE", []) if until is None else ("created_at < ?", [until])
        marked += len(
            tx.execute(
                "UPDATE inbox SET error = ?, unserved = 1 "
                f"WHERE agent = {_AGENT_OF_ROW} AND {_UNMARKED} AND {test} RETURNING id",
                (_reason(reason), row, *values),
            )
        )
        if marked >= BATCH_ROWS:
            break
    return marked


def rejected(tx: Transaction, limit: int, tenant: str | None, before: int | None) -> list[dict[str, Any]]:
    test, values = "TRUE", list[object]()
    if tenant is not None:
        test, values = "coalesce(tenant, ?) = ?", [submission.DEFAULT_TENANT, jsontext.well_formed(tenant)]
    if before is not None:
        test, values = f"{test} AND id < ?", [*values, before]
    rows = tx.execute(
        'SELECT id, agent, tenant, "user", created_at, error, substr(input, 1, ?) FROM inbox_bytes '
        f"WHERE id IN (SELECT id FROM inbox WHERE error IS NOT NULL AND {test} ORDER BY id DESC LIMIT ?) "
        "ORDER BY id DESC",
        (4 * firings.SHOWN_CHARS, *values, limit),
    )
    return [
        {
            "source": "inbox",
            "id": id,
            "agent": _shown(agent),
            "tenant": submission.DEFAULT_TENANT if owner is None else _shown(owner),
            "user": _shown(user) or None,
            "at": iso(min(max(at, 0), _LAST_INSTANT)),
            "error": unescape(_shown(error)),
            "text": _shown(text),
        }
        for id, agent, owner, user, at, error, text in rows
    ]


def _shown(stored: bytes | None) -> str:
    return (stored or b"").decode("utf-8", "replace")[: firings.SHOWN_CHARS]
