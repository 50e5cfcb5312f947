"""Finds stored runs, and reads their state. submitting.py stores them."""

import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from rondel.common.errors import Conflict, NotFound
from rondel.common.ids import BATCH_THREAD
from rondel.core.entries import UNFINISHED, Identity, Status
from rondel.core.state import RunState
from rondel.store import conditions
from rondel.store.journals import feedback, journal
from rondel.store.journals.journal import REF_COLUMNS as REF_COLUMNS
from rondel.store.journals.journal import RunRef
from rondel.store.journals.journal import ref as ref
from rondel.store.journals.listing import newest
from rondel.store.journals.writing import mailbox
from rondel.store.transaction import Transaction, marks, unescape

WITH_THREADS = "runs JOIN threads ON threads.n = runs.thread"
# True of a row of `threads` that holds a fork or a sub-agent's run, and so is no conversation.
IS_APART = (
    "EXISTS (SELECT 1 FROM runs AS opener JOIN journal ON journal.run = opener.n AND journal.seq = 1 "
    "WHERE opener.n = (SELECT min(own.n) FROM runs AS own WHERE own.thread = threads.n) "
    f"AND (opener.root IS NOT NULL OR {journal.OPENS_A_FORK}))"
)


class Where(NamedTuple):
    """Narrows a search. None matches everything."""

    id: str | None = None
    tenant: str | None = None
    user: str | None = None
    agent: str | None = None
    thread: str | None = None
    status: Status | None = None


_WHERE_COLUMNS = ("id", "threads.tenant", '"user"', "threads.agent", "name", "status")


def person_of(who: Identity) -> int:
    """The number by which users take turns. Two who share one only share their turns.

    Someone's batches take turns apart from their chats, so that the chats do not queue behind them.
    """
    name = f"{who.tenant} {who.user or ''}{' batch' * is_of_a_batch(who)}"
    return zlib.crc32(name.encode("utf-8", "surrogatepass")) >> 1


def is_of_a_batch(who: Identity) -> bool:
    return who.thread.startswith(f"{BATCH_THREAD}_")


def holds_no_conversation(thread: str | None) -> Conflict:
    return Conflict(
        f"{thread} holds a fork or a sub-agent's run, and takes no messages. "
        "Write to the original run's thread, or start a new one."
    )


def top_of(tx: Transaction, id: str) -> RunRef:
    """The run itself, or for a sub-agent's the one at the top, which is the person's."""
    top = "SELECT coalesce(own.root, own.n) FROM runs AS own WHERE own.id = ?"
    for row in tx.execute(f"SELECT {REF_COLUMNS} FROM {WITH_THREADS} WHERE runs.n = ({top})", (id,)):
        return ref(row)
    raise NotFound(f"There is no run {id!r}.")


def by_number(tx: Transaction, n: int) -> RunRef:
    [row] = tx.execute(f"SELECT {REF_COLUMNS} FROM {WITH_THREADS} WHERE runs.n = ?", (n,))
    return ref(row)


def child(tx: Transaction, parent: RunRef, id: str) -> RunRef | None:
    rows = _rows(tx, Where(id), 1)
    return ref(rows[0])._replace(root=parent.top) if rows else None


def search(tx: Transaction, where: Where, limit: int, before: str | None = None) -> list[RunState]:
    """Newest first."""
    return [load(tx, row)[1] for row in _rows(tx, where, limit, before)]


def get(tx: Transaction, where: Where) -> RunState:
    return load(tx, _one(tx, where))[1]


def find(tx: Transaction, where: Where) -> RunRef:
    return ref(_one(tx, where))


def is_at_work(tx: Transaction, id: str | None) -> bool:
    """Whether the run is queued or running. One that waits for a person is not at work."""
    return bool(tx.execute("SELECT 1 FROM runs WHERE id = ? AND status IN ('queued', 'running')", (id,)))


def if_at_rest(tx: Transaction, run: RunRef, through_waits: bool) -> RunState | None:
    """The run's state if it has ended or waits. With `through_waits`, only if it has ended."""
    [(status,)] = tx.execute("SELECT status FROM runs WHERE n = ?", (run.n,))
    goes_on = status in ("queued", "running") or (through_waits and status == "waiting")
    return None if goes_on else _state(tx, run, status)


def if_held(tx: Transaction, run: RunRef) -> RunState | None:
    """The run's state if a worker has left it queued, and no other has claimed it since."""
    [(status, why)] = tx.execute("SELECT status, left_because FROM runs WHERE n = ?", (run.n,))
    return _state(tx, run, status) if status == "queued" and why else None


def _one(tx: Transaction, where: Where) -> Any:
    if where.id is not None and (rows := _rows(tx, where, 1)):
        return rows[0]
    raise NotFound(f"There is no run {where.id!r}.")


def _rows(tx: Transaction, where: Where, limit: int, before: str | None = None) -> list[Any]:
    if where.id is not None:
        test, values = conditions.joined(conditions.equal(dict(zip(_WHERE_COLUMNS, where, strict=True))))
        return tx.execute(f"SELECT {REF_COLUMNS}, status FROM {WITH_THREADS} WHERE {test}", values)
    agents = None if where.agent is None else [where.agent]
    among = newest.Among(where.tenant, where.user, agents, where.thread, where.status, before=before)
    return newest.select(tx, f"{REF_COLUMNS}, status", among, {}, limit)


def load(tx: Transaction, row: Sequence[Any]) -> tuple[RunRef, RunState]:
    """The row starts with `REF_COLUMNS` and the status."""
    return ref(row), _state(tx, ref(row), row[7])


def _state(tx: Transaction, run: RunRef, status: Status) -> RunState:
    read = journal.read if status in UNFINISHED else journal.read_ends
    state = RunState.fold(run.identity, read(tx, run))
    state.status = status  # A run is running from its claim, before its worker has written anything.
    state.feedback = feedback.of(tx, run)
    for leg in state.open_legs:  # A sub-agent's bill is journaled here only when it has ended.
        for row in _rows(tx, Where(leg.child), 1) if leg.child else ():
            state.bill = state.bill.plus(load(tx, row)[1].bill)
    if status == "queued":
        for why, paused_by in tx.execute("SELECT left_because, paused_by FROM runs WHERE n = ?", (run.n,)):
            state.error, state.paused_by = unescape(why) if why else state.error, paused_by
    if not state.ended and not state.parent:
        state.unread = [one.as_steering for one in mailbox.unread(tx, run)]
    if asked := [*state.waits, *state.pauses]:
        still_open = tx.execute(
            f"SELECT id FROM waits WHERE status = 'open' AND id IN ({marks(asked)})", asked
        )
        state.waits = {id: entry for id, entry in state.waits.items() if (id,) in still_open}
        state.pauses = {id: entry for id, entry in state.pauses.items() if (id,) in still_open}
    return state
