"""Standing approvals: a person's consent to later calls of one tool, in one run or on one thread."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from rondel.common.errors import NotFound
from rondel.common.ids import new_id
from rondel.core.entries import Approver, Json
from rondel.core.waits.approval import Approval, Reach, StandingApproval
from rondel.store.access import audit
from rondel.store.conditions import below, equal, joined, one_of
from rondel.store.journals.journal import RunRef
from rondel.store.journals.runs import REF_COLUMNS, ref
from rondel.store.transaction import Transaction, escape, pack, unpack

_JOINED = (
    "standing_approvals AS standing JOIN waits ON waits.id = standing.approval "
    "JOIN runs ON runs.n = standing.run JOIN threads ON threads.n = on_thread"
)


class Grant(NamedTuple):
    reach: Reach
    same: Sequence[str]


class StandingFilter(NamedTuple):
    """Narrows a search. None matches everything."""

    id: str | None = None
    tenant: str | None = None
    user: str | None = None
    thread: str | None = None
    agent: str | None = None  # That of the run, which for a sub-agent's tool is the one above it.
    approver: str | None = None
    agents: Sequence[str] | None = None  # Like `agent`, for any of several.


_WHERE_COLUMNS = ("standing.id", "threads.tenant", '"user"', "name", "threads.agent", "approver")


def grant(tx: Transaction, root: RunRef, approved: Approval, how: Grant) -> None:
    arguments = approved.arguments if approved.edited is None else approved.edited
    held_to = {"same": {name: arguments.get(name) for name in how.same}, "schema": approved.schema}
    id, who = new_id("sta"), root.identity
    tx.execute(
        "INSERT INTO standing_approvals (id, tenant, approval, run, on_thread, reach, agent, tool, held_to) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            id,
            escape(who.tenant),
            approved.id,
            root.n,
            root.thread,
            how.reach,
            approved.agent,
            approved.tool,
            pack(held_to),
        ),
    )
    details = {
        "standing": id,
        "approval": approved.id,
        "tool": approved.tool,
        "allow": how.reach,
        "same": list(how.same),
    }
    audit.record_for_run(tx, "standing.granted", who, details, approved.by)


def for_tool(
    tx: Transaction, root: RunRef, agent: str, tool: str, approver: Approver
) -> list[tuple[str, Json, Json]]:
    """The id, the values and the schema of each that this run may use."""
    rows = tx.execute(
        f"SELECT standing.id, held_to FROM {_JOINED} WHERE on_thread = ? AND tool = ? "
        "AND standing.agent = ? AND (reach = 'thread' OR standing.run = ?) AND approver = ?",
        (root.thread, tool, agent, root.n, approver),
    )
    return [(id, (held := unpack(held_to))["same"], held["schema"]) for id, held_to in rows]


def note_use(tx: Transaction, root: RunRef, id: str, tool: str) -> None:
    audit.record_for_run(tx, "standing.used", root.identity, {"standing": id, "tool": tool})


def search(
    tx: Transaction, where: StandingFilter, limit: int, before: str | None = None
) -> list[StandingApproval]:
    """Newest first. One that was given for a run has gone once that run has ended."""
    columns = dict(zip(_WHERE_COLUMNS, where[:-1], strict=True))
    if where.user is None and where.thread is None:  # The same rows, but their index has them in order.
        columns["standing.tenant"] = columns.pop("threads.tenant")
    # Ids begin with the time, so a page can follow one that has been revoked since.
    test, values = joined(
        equal(columns) | below("standing.id", before) | one_of("threads.agent", where.agents)
    )
    rows = tx.execute(
        f"SELECT {REF_COLUMNS}, standing.id, approval, standing.agent, tool, reach, held_to, approver, "
        f"resolution, resolved_at FROM {_JOINED} WHERE (reach = 'thread' OR ended_at IS NULL) "
        f"AND {test} ORDER BY standing.id DESC LIMIT ?",
        (*values, limit),
    )
    return [*map(_listed, rows)]


def revoke(tx: Transaction, where: StandingFilter, by: str | None) -> StandingApproval:
    found = search(tx, where, 1) if where.id else []
    if not (found and tx.execute("DELETE FROM standing_approvals WHERE id = ? RETURNING n", (found[0].id,))):
        raise NotFound(f"There is no standing approval {where.id!r}.")
    [one] = found
    details = {"standing": one.id, "tool": one.tool}
    audit.record(
        tx, "standing.revoked", tenant=one.tenant, user=one.user, by=by, run_id=one.run_id, details=details
    )
    return one


def _listed(row: Sequence[Any]) -> StandingApproval:
    who = ref(row).identity
    id, approval, agent, tool, reach, held_to, approver, resolution, at = row[7:]
    return StandingApproval(
        id=id,
        approval_id=approval,
        run_id=who.id,
        agent=agent,
        tenant=who.tenant,
        user=who.user,
        thread=who.thread,
        tool=tool,
        allow=reach,
        same=unpack(held_to)["same"],
        approver=approver,
        by=unpack(resolution).get("by") if resolution else None,
        created_at=datetime.fromtimestamp(at, UTC),
    )
