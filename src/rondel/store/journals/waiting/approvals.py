"""Approvals: the waits that a person decides on."""

import json
from dataclasses import replace
from typing import Any, cast

from rondel.common.errors import NotFound
from rondel.core.entries import ApprovalRequested, LegFinished
from rondel.core.waits.approval import Approval, Decision
from rondel.store.access import audit
from rondel.store.journals import journal
from rondel.store.journals.journal import RunRef
from rondel.store.journals.waiting import standing, waits
from rondel.store.journals.waiting.standing import Grant
from rondel.store.journals.waiting.waits import StoredWait
from rondel.store.journals.waiting.waits import WaitFilter as WaitFilter
from rondel.store.journals.writing import queue
from rondel.store.transaction import Transaction


def search(tx: Transaction, where: WaitFilter, limit: int, before: str | None = None) -> list[Approval]:
    """Newest first."""
    return [_with_outcome(tx, one) for one in waits.search(tx, ApprovalRequested, where, limit, before)]


def get(tx: Transaction, where: WaitFilter) -> Approval:
    return _with_outcome(tx, _one(tx, where))


def ending(tx: Transaction, id: str) -> LegFinished | None:
    """Of the leg that the approval was asked for, which may be a sub-agent's."""
    row = _ending_row(tx, _one(tx, WaitFilter(id)).asked, journal.COLUMNS)
    return cast(LegFinished, journal.entry(*row)) if row else None


def _with_outcome(tx: Transaction, found: StoredWait[ApprovalRequested]) -> Approval:
    row = _ending_row(tx, found.asked, "data") if found.status == "approved" else None
    return replace(_approval(found), outcome=json.loads(row[0])["outcome"]) if row else _approval(found)


def _ending_row(tx: Transaction, asked: ApprovalRequested, columns: str) -> Any:
    rows = tx.execute(
        f"SELECT {columns} FROM journal WHERE run = (SELECT run FROM waits WHERE id = ?) AND seq > ? "
        "AND type = 'leg.finished' AND data LIKE ? ORDER BY seq LIMIT 1",
        (asked.approval, asked.seq, f'%"leg":"{asked.leg}"%'),
    )
    return rows[0] if rows else None


def decide(tx: Transaction, where: WaitFilter, decision: Decision, grant: Grant | None = None) -> Approval:
    queue.lock(tx, root := _one(tx, where).root)
    approval = get(tx, where)
    waits.check_open(f"The approval {approval.id}", approval.status)
    record(tx, root, approval.id, decision)
    decided = get(tx, where)
    if grant:
        standing.grant(tx, root, decided, grant)
    return decided


def record(tx: Transaction, root: RunRef, id: str, decision: Decision) -> None:
    if not waits.resolve(tx, root, id, decision.status, decision.to_json()):
        return
    asked = get(tx, WaitFilter(id))
    both = asked.arguments | (asked.edited or {})
    edited = [
        name
        for name in both
        if asked.edited is not None and asked.arguments.get(name) != asked.edited.get(name)
    ]
    details = {"approval": id, "tool": asked.tool, "edited": edited}
    audit.record_for_run(tx, f"approval.{decision.status}", root.identity, details, decision.by)


def _one(tx: Transaction, where: WaitFilter) -> StoredWait[ApprovalRequested]:
    if where.id is not None and (found := waits.search(tx, ApprovalRequested, where, 1)):
        return found[0]
    raise NotFound(f"There is no approval {where.id!r}.")


def _approval(found: StoredWait[ApprovalRequested]) -> Approval:
    return Approval.of(found.who, found.asked, Decision(found.status, **found.resolution), found.resolved_at)
