"""The one way to wait. What a run waits for is a row with a kind, a deadline and one resolution.

Resolving is a single change of that row, so it happens once however many try. The row, and not the journal,
takes the resolution, because the run's driver may be writing the journal just then.
"""

import json
from collections.abc import Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar, cast

from rondel.common.errors import Conflict
from rondel.core.entries import (
    ApprovalRequested,
    ApprovalStatus,
    Identity,
    Json,
    LegPaused,
    PauseKind,
    PauseStatus,
)
from rondel.store import signals
from rondel.store.conditions import equal, joined, one_of
from rondel.store.journals import journal
from rondel.store.journals.journal import OPENS_A_FORK, REF_COLUMNS, RunRef, ref
from rondel.store.journals.writing import queue
from rondel.store.transaction import Transaction, escape, marks, pack, unpack

WaitKind = Literal["approval"] | PauseKind
Asked = TypeVar("Asked", bound=ApprovalRequested | LegPaused)

WITH_ROOTS = "waits JOIN runs ON runs.n = waits.root JOIN threads ON threads.n = runs.thread"


class WaitFilter(NamedTuple):
    """Narrows a search. None matches everything."""

    id: str | None = None
    tenant: str | None = None
    user: str | None = None
    run_id: str | None = None
    approver: str | None = None
    status: ApprovalStatus | None = None
    forks: bool = True  # Whether those of forks are found too.
    agents: Sequence[str] | None = None  # Only those that these agents' runs wait for.
    kinds: Sequence[PauseKind] | None = None


_WHERE_COLUMNS = ("waits.id", "waits.tenant", '"user"', "runs.id", "approver", "waits.status")
# Where a person or a run is named. The empty text keeps a planner from the indexes of all people's waits.
_OWN_COLUMNS = ("waits.id", "threads.tenant", '"user"', "runs.id", "approver", "waits.status || ''")


class StoredWait(NamedTuple, Generic[Asked]):
    root: RunRef
    agent: str  # The one whose leg waits, which may be a sub-agent.
    asked: Asked
    status: Any
    resolution: Json
    resolved_at: float | None

    @property
    def who(self) -> Identity:
        return self.root.identity


class Resolved(NamedTuple):
    id: str
    status: Any  # An approval's or a pause's, by the wait's kind.
    resolution: Json
    at: float


def open(
    tx: Transaction, run: RunRef, id: str, kind: WaitKind, seq: int, deadline: float, approver: str = ""
) -> None:
    """`seq` is the entry that says what is waited for. A result that came early has made its row already."""
    tx.execute(
        "INSERT INTO waits (id, tenant, run, seq, root, kind, approver, status, deadline, set_at) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, 'open', ?, ?) ON CONFLICT (id) DO UPDATE SET seq = excluded.seq",
        (id, escape(run.identity.tenant), run.n, seq, run.top.n, kind, approver, deadline, tx.now()),
    )


def search(
    tx: Transaction, entry: type[Asked], which: WaitFilter, limit: int, before: str | None = None
) -> list[StoredWait[Asked]]:
    """The waits that this kind of entry asked for, newest first."""
    is_own, now = which.user or which.run_id, tx.now()
    tests = equal(dict(zip(_OWN_COLUMNS if is_own else _WHERE_COLUMNS, which[:6], strict=True)))
    if before is not None:
        tests["waits.n < (SELECT n FROM waits WHERE id = ?)"] = [escape(before)]
    # Approvals have indexes of their own. Any other kind is found among the waits that are open.
    if entry is ApprovalRequested:
        tests["kind = 'approval'"] = ()
    else:
        tests["journal.type = ?"] = [entry.type]
        tests |= {"waits.status = 'open'": ()} if which.status == "open" and not is_own else {}
    if which.status == "open":
        tests["deadline + 0 > ?"] = [now]
    if not which.forks:
        tests[f"NOT (SELECT {OPENS_A_FORK} FROM journal WHERE run = waits.root AND seq = 1)"] = []
    where, values = joined(tests | one_of("threads.agent", which.agents) | one_of("kind", which.kinds))
    rows = tx.execute(
        f"SELECT {REF_COLUMNS}, (SELECT agent FROM runs AS asking WHERE asking.n = waits.run), "
        "waits.status, resolution, resolved_at, deadline, journal.seq, at, data, body "
        f"FROM {WITH_ROOTS} JOIN journal ON journal.run = waits.run AND journal.seq = waits.seq "
        f"WHERE {where} ORDER BY waits.n {'+ 0' if is_own else ''} DESC LIMIT ?",
        (*values, limit),
    )
    found: list[StoredWait[Asked]] = []
    for *run, agent, status, said, resolved_at, deadline, seq, at, data, body in rows:
        asked = cast(Asked, journal.entry(seq, entry.type, at, data, body))
        status = as_of(now, status, deadline)
        found.append(StoredWait(ref(run), agent, asked, status, unpack(said) if said else {}, resolved_at))
    return found


def as_of(now: float, status: str, deadline: float) -> str:
    """A wait expires on time even if no worker is there to mark it."""
    return "expired" if status == "open" and deadline <= now else status


def check_open(name: str, status: str) -> None:
    if status != "open":
        how = "closed, because its run ended" if status == "closed" else status
        raise Conflict(f"{name} is already {how}.")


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
    if kinds and not (
        kinds[0][0] == "approval" and tx.execute(others, (root.n,)) and not _has_branches(tx, root, id)
    ):
        if not queue.come_back(tx, root):
            signals.due(tx, root.identity.agent)
    return bool(kinds)


def to_take(tx: Transaction, run: RunRef, ids: Sequence[str]) -> tuple[list[Resolved], list[str]]:
    """The resolutions among these that the run can go on with, and the waits that are still open."""
    rows = tx.execute(
        f"SELECT id, status, resolution, resolved_at, kind FROM waits WHERE id IN ({marks(ids)}) ORDER BY n",
        ids,
    )
    still_open = {id: kind for id, status, _, _, kind in rows if status == "open"}
    held = "approval" in still_open.values() and not is_workflow(tx, run)
    resolved = [
        Resolved(id, status, unpack(resolution) if resolution else {}, at)
        for id, status, resolution, at, kind in rows
        if status != "open" and not (held and kind == "approval")
    ]
    return resolved, [id for id in ids if id in still_open]


def _has_branches(tx: Transaction, root: RunRef, id: str) -> bool:
    """A workflow's approvals belong to no one pass, so each lets its own branch go on."""
    [(asking,)] = tx.execute("SELECT run FROM waits WHERE id = ?", (id,))
    return is_workflow(tx, root) or (asking != root.n and is_workflow(tx, root._replace(n=asking)))


def is_workflow(tx: Transaction, run: RunRef) -> bool:
    sql = "SELECT data FROM journal WHERE run = ? AND type = 'run.started' ORDER BY seq LIMIT 1"
    return any(json.loads(data).get("workflow") for (data,) in tx.execute(sql, (run.n,)))


def close(tx: Transaction, run: RunRef) -> None:
    tx.execute(
        "UPDATE waits SET status = 'closed', resolved_at = ? WHERE root = ? AND run = ? AND status = 'open'",
        (tx.now(), run.top.n, run.n),
    )
