"""Approvals. Deciding one is a single change of its row, so it happens once however many try."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from rondel.common.errors import Conflict, NotFound
from rondel.core.approval import Approval, ApprovalStatus, Decision
from rondel.core.journal import Entry
from rondel.store import audit
from rondel.store.journals import queue
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import FORK_MARK, REF_COLUMNS, ref
from rondel.store.transaction import Transaction, escape, marks, pack, unpack

_WITH_ROOTS = "approvals JOIN runs ON runs.n = approvals.root JOIN threads ON threads.n = runs.thread"
_EXPIRED_AT_ONCE = 200


class Which(NamedTuple):
    """Narrows a search. None matches everything."""

    id: str | None = None
    tenant: str | None = None
    user: str | None = None
    run_id: str | None = None
    approver: str | None = None
    status: ApprovalStatus | None = None
    forks: bool = True  # Whether those that forks ask for are found too.
    agents: Sequence[str] | None = None  # Only those that these agents' runs wait for.


_WHERE_COLUMNS = ("approvals.id", "threads.tenant", '"user"', "runs.id", "approver", "approvals.status")


class Decided(NamedTuple):
    id: str
    decision: Decision
    at: float


def open(tx: Transaction, run: RunRef, asked: Entry) -> None:
    data = asked.data
    tx.execute(
        "INSERT INTO approvals (id, tenant, run, seq, root, approver, status, expires_at) "
        "VALUES (?, ?, ?, ?, ?, ?, 'open', ?)",
        (
            *(data["approval"], escape(run.identity.tenant), run.n, asked.seq),
            *(run.top.n, data["approver"], data["expires_at"]),
        ),
    )


def close(tx: Transaction, run: RunRef) -> None:
    tx.execute(
        "UPDATE approvals SET status = 'closed', decided_at = ? "
        "WHERE root = ? AND run = ? AND status = 'open'",
        (tx.now(), run.top.n, run.n),
    )


def decided(tx: Transaction, ids: Sequence[str]) -> list[Decided]:
    rows = tx.execute(
        f"SELECT id, status, decision, decided_at FROM approvals WHERE id IN ({marks(ids)}) ORDER BY n", ids
    )
    return [Decided(id, _decision(status, said), at) for id, status, said, at in rows if status != "open"]


def search(tx: Transaction, where: Which, limit: int, before: str | None = None) -> list[Approval]:
    """Newest first."""
    return [approval for _, approval in _search(tx, where, limit, before)]


def get(tx: Transaction, where: Which) -> Approval:
    return _one(tx, where)[1]


def decide(tx: Transaction, where: Which, decision: Decision) -> Approval:
    root, _ = _one(tx, where)
    queue.lock(tx, root)
    approval = get(tx, where)
    if approval.status != "open":
        how = "closed, because its run ended" if approval.status == "closed" else approval.status
        raise Conflict(f"The approval {approval.id} is already {how}.")
    _record(tx, root, approval.id, decision)
    return get(tx, where)


def expire(tx: Transaction, threads: Sequence[int] | None) -> float | None:
    """Expires those that are overdue, on these threads or on all. Says when to look again."""
    own = "" if threads is None else f"AND thread IN ({marks(threads or [0])})"
    values = [] if threads is None else threads or [0]
    soonest = (
        f"SELECT {REF_COLUMNS}, approvals.id, expires_at FROM {_WITH_ROOTS} "
        f"WHERE approvals.status = 'open' {own} ORDER BY expires_at LIMIT 1"
    )
    for _ in range(_EXPIRED_AT_ONCE):
        rows = tx.execute(soonest, values)
        if not rows or rows[0][-1] > tx.now():
            return float(rows[0][-1]) if rows else None
        queue.lock(tx, root := ref(rows[0]))
        _record(tx, root, rows[0][-2], Decision("expired"))
    return tx.now()


def _record(tx: Transaction, root: RunRef, id: str, decision: Decision) -> None:
    if not tx.execute(
        "UPDATE approvals SET status = ?, decision = ?, decided_at = ? "
        "WHERE id = ? AND status = 'open' RETURNING n",
        (decision.status, pack(decision.to_json()), tx.now(), id),
    ):
        return
    who, asked = root.identity, get(tx, Which(id))
    both = asked.arguments | (asked.edited or {})
    edited = [
        name
        for name in both
        if asked.edited is not None and asked.arguments.get(name) != asked.edited.get(name)
    ]
    details = {"approval": id, "tool": asked.tool, "edited": edited}
    action = f"approval.{decision.status}"
    audit.record(tx, action, tenant=who.tenant, user=who.user, by=decision.by, run_id=who.id, details=details)
    if not tx.execute("SELECT 1 FROM approvals WHERE root = ? AND status = 'open' LIMIT 1", (root.n,)):
        queue.come_back(tx, root)


def _one(tx: Transaction, where: Which) -> tuple[RunRef, Approval]:
    if where.id is not None and (found := _search(tx, where, 1, None)):
        return found[0]
    raise NotFound(f"There is no approval {where.id!r}.")


def _search(tx: Transaction, where: Which, limit: int, before: str | None) -> list[tuple[RunRef, Approval]]:
    tests = {f"{column} = ?": value for column, value in zip(_WHERE_COLUMNS, where[:-2], strict=True)}
    tests["approvals.n < (SELECT n FROM approvals WHERE id = ?)"] = before
    given: dict[str, Any] = {test: escape(value) for test, value in tests.items() if value is not None}
    now = tx.now()
    if where.status == "open":
        given["expires_at > ?"] = now
    if not where.forks:
        given["data NOT LIKE ?"] = FORK_MARK
    of_agents = "TRUE" if where.agents is None else f"threads.agent IN ({marks(where.agents) or 'NULL'})"
    rows = tx.execute(
        f"SELECT {REF_COLUMNS}, approvals.status, decision, decided_at, expires_at, "
        "journal.seq, at, data, body "
        f"FROM {_WITH_ROOTS} JOIN journal ON journal.run = approvals.run AND journal.seq = approvals.seq "
        f"WHERE {' AND '.join([*given, of_agents])} ORDER BY approvals.n DESC LIMIT ?",
        (*given.values(), *(where.agents or ()), limit),
    )
    found = []
    for *run, status, said, decided_at, expires_at, seq, at, data, body in rows:
        asked = Entry(seq, "approval.requested", at, json.loads(data), body and unpack(body))
        # It expires on time even if no worker is there to mark it.
        overdue = status == "open" and expires_at <= now
        decision = _decision("expired" if overdue else status, said)
        found.append((ref(run), Approval.of(ref(run).identity, asked, decision, decided_at)))
    return found


def _decision(status: ApprovalStatus, said: bytes | None) -> Decision:
    return Decision(status, **(unpack(said) if said else {}))
