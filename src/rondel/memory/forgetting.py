"""Deletes a memory, and everything by which it could come back."""

from collections.abc import Collection

from rondel.common.errors import NotFound
from rondel.memory import rows
from rondel.memory.items import Item
from rondel.memory.rows import THEIRS, PersonKey, among, column
from rondel.store.transaction import Transaction, escape


def forget(tx: Transaction, who: PersonKey, id: str) -> list[Item]:
    """What was deleted, starting with the item itself."""
    rows.lock(tx, who)
    if not (gone := _delete(tx, who, [escape(id)], ())):
        raise NotFound(f"There is no memory {id!r} for this person.")
    return sorted(gone, key=lambda item: item.id != id)


def forget_once(
    tx: Transaction, who: PersonKey, key: str, ids: Collection[str], echoes: Collection[str]
) -> list[Item] | None:
    """None if it was done before under this key. `echoes` are episodes that go without their facts.

    Even with nothing to delete it counts as a forget, because the thing may be in a write-back that is due.
    """
    rows.lock(tx, who)
    if not rows.first_time(tx, who, key):
        return None
    return _delete(tx, who, [*map(escape, ids)], [*map(escape, echoes)])


def _delete(tx: Transaction, who: PersonKey, ids: Collection[str], echoes: Collection[str]) -> list[Item]:
    facts = column(tx, "SELECT id FROM memories WHERE {} AND id IN ({}) AND kind = 'fact'", who, ids)
    sql = "SELECT run_id FROM memories WHERE {} AND id IN ({}) AND kind = 'episode' AND run_id IS NOT NULL"
    turns = column(tx, sql, who, ids)
    facts |= column(tx, "SELECT fact FROM memory_sources WHERE {} AND run_id IN ({})", who, turns)
    fresh = facts
    while fresh:
        digests = column(tx, "SELECT digest FROM memories WHERE {} AND id IN ({})", who, fresh)
        copies = column(tx, "SELECT id FROM memories WHERE {} AND digest IN ({})", who, digests)
        sql = "SELECT id FROM memories WHERE {} AND replaced_by IN ({}) AND kind = 'fact'"
        fresh = (copies | column(tx, sql, who, fresh)) - facts
        facts = facts | fresh

    every = {*ids, *echoes, *facts, *episodes_behind(tx, who, facts)}
    gone = rows.by_id(tx, who, every)
    list(among(tx, "DELETE FROM memories WHERE {} AND id IN ({})", who, every))
    list(among(tx, "DELETE FROM memory_sources WHERE {} AND fact IN ({})", who, facts))
    # The ids are free again, and a later memory that takes one must not inherit a history.
    list(among(tx, "UPDATE memories SET replaced_by = NULL WHERE {} AND replaced_by IN ({})", who, facts))
    tx.execute(f"UPDATE people SET forgot_at = ? WHERE {THEIRS}", (tx.now(), *who))
    rows.changed(tx, who)
    return sorted(gone, key=lambda item: (item.kind != "fact", not item.current, item.at))


def episodes_behind(tx: Transaction, who: PersonKey, facts: Collection[str]) -> set[str]:
    """Those of the turns that stated or repeated these facts."""
    turns = column(tx, "SELECT run_id FROM memory_sources WHERE {} AND fact IN ({})", who, facts)
    return column(tx, "SELECT id FROM memories WHERE {} AND run_id IN ({}) AND kind = 'episode'", who, turns)
