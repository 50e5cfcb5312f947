"""Lets slow work on a person's memory store nothing if they were erased while it ran.

An erasure leaves no trace under the person's name. So the work first leaves a ticket among their rows, which
an erasure deletes with the rest.
"""

from collections.abc import Collection, Sequence

from rondel.common.errors import Conflict
from rondel.memory import rows
from rondel.memory.rows import THEIRS, PersonKey, Row
from rondel.store.transaction import Transaction

# A ticket is dated ahead, so that a short retention period does not take it from work that is under way.
_GOOD_FOR_SECONDS = 86_400


def take(tx: Transaction, who: PersonKey, ticket: str) -> None:
    rows.lock(tx, who)
    tx.execute(
        "INSERT INTO memory_receipts VALUES (?, ?, ?, ?)", (*who, ticket, tx.now() + _GOOD_FOR_SECONDS)
    )


def give_back(tx: Transaction, who: PersonKey, ticket: str) -> bool:
    """Whether it was still there."""
    sql = f"DELETE FROM memory_receipts WHERE {THEIRS} AND key = ? RETURNING 1"
    return bool(tx.execute(sql, (*who, ticket)))


def add(
    tx: Transaction, who: PersonKey, ticket: str, new: Sequence[Row], named: Collection[str]
) -> list[str]:
    rows.lock(tx, who)
    if not give_back(tx, who, ticket):
        raise Conflict("The person was erased while these memories were being added, so none was stored.")
    return rows.add(tx, who, new, named)
