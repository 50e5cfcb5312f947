"""The jobs that a run on a channel's thread calls for, added in the transactions that move it on."""

from collections.abc import Sequence

from rondel.common.ids import digest, new_id
from rondel.core.chats import PREFIX, Chat
from rondel.core.entries import (
    ApprovalDecided,
    ApprovalRequested,
    Entry,
    LegPaused,
    LegResumed,
    ModelRequested,
)
from rondel.core.state import RunState
from rondel.store import signals
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import REF_COLUMNS, WITH_THREADS, ref
from rondel.store.journals.writing import queue
from rondel.store.transaction import Transaction
from rondel.store.work import deliveries, jobs, leases

POST, STREAM = "post", "stream"
PAUSE = "pause"  # The subject of a stream that says that the agent is paused. Others name a model call.


def follow(tx: Transaction, run: RunRef, chat: Chat, entries: Sequence[Entry], state: RunState) -> bool:
    """Says whether it added any."""
    added = False
    for entry in entries:
        match entry:
            # A reminder may choose to say nothing, so it is not shown until it has ended.
            case ModelRequested() if entry is state.request and not state.trigger:
                jobs.add(tx, run, STREAM, subject=str(entry.seq), lock=_lock(run))
            case ApprovalRequested() | ApprovalDecided() if not entry.copied:
                add(tx, run, chat, entry.approval)
            case LegPaused() | LegResumed() if not entry.copied and entry.wait not in state.inner_waits:
                add(tx, run, chat, entry.wait)
            case _:
                continue
        added = True
    return added


def add(tx: Transaction, run: RunRef, chat: Chat, wait: str = "") -> None:
    """A delivery of how this wait now stands, or with none, of the run's end."""
    target = digest(new_id(POST))  # One wait is posted more than once.
    deliveries.add(tx, run, POST, wait, target, f"the channel {chat.channel}", lock=_lock(run))


def add_unless_ended(tx: Transaction, run: RunRef, chat: Chat, wait: str) -> None:
    queue.lock(tx, run)
    if tx.execute("SELECT 1 FROM runs WHERE n = ? AND ended_at IS NULL", (run.n,)):
        add(tx, run, chat, wait)


def tell_if_paused(tx: Transaction, run: RunRef) -> None:
    queue.lock(tx, run)
    if tx.execute("SELECT 1 FROM runs WHERE n = ? AND paused_by IS NOT NULL", (run.n,)):
        jobs.add(tx, run, STREAM, subject=PAUSE, lock=_lock(run))
        signals.look(tx)


def park_and_tell(tx: Transaction, claim: leases.Claim, agent: str, *, was_driven: bool) -> None:
    """In one write, because a worker may stop a run's task as soon as the run is parked."""
    queue.lock_thread(tx, claim.run.thread)  # The note needs it, and it must be locked before the run.
    leases.park(tx, claim, agent, was_driven=was_driven)
    tell_if_paused(tx, claim.run)


def paused_in_chats(tx: Transaction, agent: str) -> list[RunRef]:
    sql = f"SELECT {REF_COLUMNS} FROM {WITH_THREADS} WHERE paused_by = ? AND name LIKE ?"
    return [ref(row) for row in tx.execute(sql, (agent, f"{PREFIX}%"))]


def _lock(run: RunRef) -> str:
    return f"chat {run.thread}"
