"""Approvals: the waits that a person resolves."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rondel.common.errors import Conflict, NotFound
from rondel.core.approval import Approval, Decision
from rondel.core.entries import ApprovalRequested, ApprovalStatus
from rondel.store import audit
from rondel.store.journals import journal, queue, standing, waits
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import FORK_MARK, REF_COLUMNS, ref
from rondel.store.journals.standing import Grant
from rondel.store.transaction import Transaction, escape, marks, unpack

WITH_ROOTS = "waits JOIN runs ON runs.n = waits.root JOIN threads ON threads.n = runs.thread"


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


_WHERE_COLUMNS = ("waits.id", "waits.tenant", '"user"', "runs.id", "approver", "waits.status")
# Where a person or a run is named. The empty text keeps a planner from the indexes of all people's waits.
_OWN_COLUMNS = ("waits.id", "threads.tenant", '"user"', "runs.id", "approver", "waits.status || ''")


def search(tx: Transaction, where: Which, limit: int, before: str | None = None) -> list[Approval]:
    """Newest first."""
    return [approval for _, approval in _search(tx, where, limit, before)]


def get(tx: Transaction, where: Which) -> Approval:
    return _one(tx, where)[1]


def decide(tx: Transaction, where: Which, decision: Decision, grant: Grant | None = None) -> Approval:
    root, _ = _one(tx, where)
    queue.lock(tx, root)
    approval = get(tx, where)
    if approval.status != "open":
        how = "closed, because its run ended" if approval.status == "closed" else approval.status
        raise Conflict(f"The approval {approval.id} is already {how}.")
    record(tx, root, approval.id, decision)
    decided = get(tx, where)
    if grant:
        standing.grant(tx, root, decided, grant)
    return decided


def record(tx: Transaction, root: RunRef, id: str, decision: Decision) -> None:
    if not waits.resolve(tx, root, id, decision.status, decision.to_json()):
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


def _one(tx: Transaction, where: Which) -> tuple[RunRef, Approval]:
    if where.id is not None and (found := _search(tx, where, 1, None)):
        return found[0]
    raise NotFound(f"There is no approval {where.id!r}.")


def _search(tx: Transaction, where: Which, limit: int, before: str | None) -> list[tuple[RunRef, Approval]]:
    columns, order = (_OWN_COLUMNS, "+ 0") if where.user or where.run_id else (_WHERE_COLUMNS, "")
    tests = {f"{column} = ?": value for column, value in zip(columns, where[:-2], strict=True)}
    tests["waits.n < (SELECT n FROM waits WHERE id = ?)"] = before
    given: dict[str, Any] = {test: escape(value) for test, value in tests.items() if value is not None}
    now = tx.now()
    if where.status == "open":
        given["deadline + 0 > ?"] = now
    if not where.forks:
        given["data NOT LIKE ?"] = FORK_MARK
    of_agents = "TRUE" if where.agents is None else f"threads.agent IN ({marks(where.agents) or 'NULL'})"
    rows = tx.execute(
        f"SELECT {REF_COLUMNS}, waits.status, resolution, resolved_at, deadline, "
        "journal.seq, at, data, body "
        f"FROM {WITH_ROOTS} JOIN journal ON journal.run = waits.run AND journal.seq = waits.seq "
        f"WHERE kind = 'approval' AND {' AND '.join([*given, of_agents])} "
        f"ORDER BY waits.n {order} DESC LIMIT ?",
        (*given.values(), *(where.agents or ()), limit),
    )
    found = []
    for *run, status, said, decided_at, expires_at, seq, at, data, body in rows:
        asked = journal.entry(seq, ApprovalRequested.type, at, data, body)
        assert isinstance(asked, ApprovalRequested)
        # It expires on time even if no worker is there to mark it.
        overdue = status == "open" and expires_at <= now
        decision = Decision("expired" if overdue else status, **(unpack(said) if said else {}))
        found.append((ref(run), Approval.of(ref(run).identity, asked, decision, decided_at)))
    return found
