"""The one way to wait. What a run waits for is a row with a kind, a deadline and one resolution.

Resolving is a single change of that row, so it happens once however many try. The row, and not the journal,
takes the resolution, because the run's driver may be writing the journal just then.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from rondel.core.entries import ApprovalStatus, Json, PauseKind, PauseStatus
from rondel.store import signals
from rondel.store.journals import queue
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape, marks, pack, unpack

WaitKind = Literal["approval", "timer"] | PauseKind


class Resolved(NamedTuple):
    id: str
    status: Any  # An approval's or a pause's, by the wait's kind.
    resolution: Json
    at: float


def open(
    tx: Transaction, run: RunRef, id: str, kind: WaitKind, seq: int, deadline: float, approver: str = ""
) -> None:
    """`seq` is the entry that says what is waited for."""
    tx.execute(
        "INSERT INTO waits (id, tenant, run, seq, root, kind, approver, status, deadline, set_at) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, 'open', ?, ?)",
        (id, escape(run.identity.tenant), run.n, seq, run.top.n, kind, approver, deadline, tx.now()),
    )


def resolve(
    tx: Transaction, root: RunRef, id: str, status: ApprovalStatus | PauseStatus, resolution: Json
) -> bool:
    """Wakes the run, which the caller has locked. False if the wait was resolved already."""
    kinds = tx.execute(
        "UPDATE waits SET status = ?, resolution = ?, resolved_at = ? "
        "WHERE id = ? AND status = 'open' RETURNING kind",
        (status, pack(resolution), tx.now(), id),
    )
    # One pass's approvals wait for each other. Any other resolution wakes the run at once.
    # The empty text keeps a planner from the index of all open approvals.
    others = "SELECT 1 FROM waits WHERE root = ? AND status = 'open' AND kind || '' = 'approval' LIMIT 1"
    if kinds and not (kinds[0][0] == "approval" and tx.execute(others, (root.n,))):
        if not queue.come_back(tx, root):
            signals.due(tx, root.identity.agent)
    return bool(kinds)


def to_take(tx: Transaction, ids: Sequence[str]) -> tuple[list[Resolved], list[str]]:
    """The resolutions among these that the run can go on with, and the waits that are still open."""
    rows = tx.execute(
        f"SELECT id, status, resolution, resolved_at, kind FROM waits WHERE id IN ({marks(ids)}) ORDER BY n",
        ids,
    )
    still_open = {id: kind for id, status, _, _, kind in rows if status == "open"}
    held = "approval" in still_open.values()
    resolved = [
        Resolved(id, status, unpack(resolution) if resolution else {}, at)
        for id, status, resolution, at, kind in rows
        if status != "open" and not (held and kind == "approval")
    ]
    return resolved, [id for id in ids if id in still_open]


def close(tx: Transaction, run: RunRef) -> None:
    tx.execute(
        "UPDATE waits SET status = 'closed', resolved_at = ? WHERE root = ? AND run = ? AND status = 'open'",
        (tx.now(), run.top.n, run.n),
    )
