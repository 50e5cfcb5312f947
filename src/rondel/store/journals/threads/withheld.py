"""Reads the marks that forgetting has left on a person's runs. memory/removing/turns.py writes them."""

from rondel.core.entries import Identity
from rondel.core.withheld import ANSWER, NOTHING
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape

_THEIRS = 'withheld.tenant = ? AND "user" = ?'


def of_run(tx: Transaction, who: Identity) -> int:
    if not who.user:
        return NOTHING
    sql = f"SELECT extent FROM withheld WHERE {_THEIRS} AND run_id = ?"
    found = tx.execute(sql, (escape(who.tenant), escape(who.user), who.id))
    return int(found[0][0]) if found else NOTHING


def of_turns(tx: Transaction, run: RunRef, which: range) -> dict[int, int]:
    """The extent for each of these turns of the run's thread that cannot be shown whole."""
    who = run.identity
    if not (who.user and which):
        return {}
    return dict(
        tx.execute(
            f"SELECT turn, extent FROM withheld JOIN runs ON runs.id = run_id WHERE {_THEIRS} "
            "AND extent >= ? AND thread = ? AND turn >= ? AND turn < ? ORDER BY turn",
            (escape(who.tenant), escape(who.user), ANSWER, run.thread, which.start, which.stop),
        )
    )


def total(tx: Transaction, run: RunRef, before_turn: int) -> int:
    """Extents only rise, so a summary is out of date once this exceeds what it was written with."""
    return sum(of_turns(tx, run, range(before_turn)).values())
