"""A person's messages that are still to be learned from. A turn is given them, so it need not wait."""

from collections.abc import Collection
from typing import NamedTuple

from rondel.common.secrets import Secrets
from rondel.core.entries import Identity
from rondel.guard.private import without_private
from rondel.memory import rows
from rondel.memory.items import TEXT_CHARS
from rondel.memory.removing import turns
from rondel.store.journals import journal
from rondel.store.transaction import Transaction
from rondel.store.work import jobs, write_backs


class UnlearnedMessage(NamedTuple):
    run_id: str
    at: float
    text: str  # Without what has been forgotten since.


def kept(message: str, secrets: Secrets) -> str:
    """As much of a message as memory may hold. Blocks."""
    return without_private(secrets.redact(message)).strip()[:TEXT_CHARS]


def newest(tx: Transaction, who: Identity, most: int, shown: Collection[str]) -> list[UnlearnedMessage]:
    """Newest first, without the runs that the turn is `shown` anyway."""
    assert who.user
    sql = f"SELECT runs.n, runs.id FROM jobs JOIN runs ON runs.n = jobs.run WHERE {write_backs.THEIRS}"
    due = tx.execute(f"{sql} ORDER BY jobs.n DESC LIMIT ?", (jobs.person(who), most + len(shown)))
    found = []
    for n, id in [(n, id) for n, id in due if id not in shown][:most]:
        sql = f"SELECT {journal.COLUMNS} FROM journal WHERE run = ? AND {journal.PERSONS_WORDS} ORDER BY seq"
        entries = [journal.entry(*row) for row in tx.execute(sql, (n,))]
        if said := turns.said_in(entries):
            text = turns.learnable(tx, rows.person(who.tenant, who.user), id, said, entries[0].at)
            found += [UnlearnedMessage(id, entries[0].at, text)] * bool(text.strip())
    return found
