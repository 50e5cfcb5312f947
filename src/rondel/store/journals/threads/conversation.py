"""The turns that came before a run on its thread."""

from rondel.core.state import RunState
from rondel.store.journals import runs
from rondel.store.journals.runs import Where
from rondel.store.transaction import Transaction


def up_to(tx: Transaction, id: str, most: int) -> list[RunState]:
    """Oldest first: at most this many earlier turns, and then the run. A fork has those of its original."""
    own = runs.get(tx, Where(id))
    anchor = (own.fork.history_of or own.fork.of) if own.fork else id
    earlier = tx.execute(
        "SELECT earlier.id FROM runs JOIN runs AS earlier ON earlier.thread = runs.thread "
        "WHERE runs.id = ? AND earlier.n < runs.n ORDER BY earlier.n DESC LIMIT ?",
        (anchor, most),
    )
    return [*(runs.get(tx, Where(one)) for (one,) in reversed(earlier)), own]
