"""The runs that a filter chooses for cancelling or retrying."""

import functools
from collections.abc import Callable

from rondel.common import jsontext
from rondel.common.ids import digest
from rondel.core.bulk import Action
from rondel.store.conditions import Conditions, joined, one_of
from rondel.store.journals.listing import lists
from rondel.store.journals.writing.submitting import retry_key
from rondel.store.transaction import Transaction, unpack

_RUNS_AT_ONCE = 1_000
_LATER_TURNS = 20  # Whoever sends a failed message again does so soon.
_HAS_ITS_TEXT = "EXISTS (SELECT 1 FROM journal WHERE run = runs.n AND seq = 1 AND body IS NOT NULL)"


def page(
    tx: Transaction, which: lists.Filter, action: Action, before: str | None
) -> tuple[list[str], str | None]:
    """Only those to which the action would make a difference, the newest first."""
    more: Conditions = {"root IS NULL": ()}
    if action == "cancel":
        return lists.run_ids(tx, which._replace(unended=True), _RUNS_AT_ONCE, before, more=more)
    more[_HAS_ITS_TEXT] = ()
    ids, next = lists.run_ids(tx, which._replace(forks=False), _RUNS_AT_ONCE, before, more=more)
    keys = {retry_key(id): id for id in ids}
    test, values = joined(one_of("key_hash", [*keys]))
    for (key,) in tx.execute(f"SELECT key_hash FROM runs WHERE {test}", values):
        del keys[key]
    message_of = functools.cache(functools.partial(_digest_of_message, tx))
    return [id for id in keys.values() if not _was_sent_again(tx, id, message_of)], next


def _was_sent_again(tx: Transaction, id: str, message_of: Callable[[int], str]) -> bool:
    """Then the later run stands for this one, and a retry would have the same thing done twice."""
    [(n, thread)] = tx.execute("SELECT n, thread FROM runs WHERE id = ?", (id,))
    sql = "SELECT n FROM runs WHERE thread = ? AND n > ? ORDER BY n LIMIT ?"
    later = tx.execute(sql, (thread, n, _LATER_TURNS))
    return any(message_of(one) == message_of(n) for (one,) in later)


def _digest_of_message(tx: Transaction, run: int) -> str:
    [(body,)] = tx.execute("SELECT body FROM journal WHERE run = ? AND seq = 1", (run,))
    sent = unpack(body) if body else {}
    return digest(jsontext.canonical([sent.get(part) or None for part in ("input", "context", "files")]))
