"""The runs that a filter chooses for cancelling or retrying."""

from rondel.core.bulk import Action
from rondel.store.conditions import Conditions
from rondel.store.journals import lists
from rondel.store.journals.submitting import retry_key
from rondel.store.transaction import Transaction, marks

_RUNS_AT_ONCE = 1_000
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
    retried = tx.execute(f"SELECT key_hash FROM runs WHERE key_hash IN ({marks([*keys]) or 'NULL'})", [*keys])
    for (key,) in retried:
        del keys[key]
    return list(keys.values()), next
