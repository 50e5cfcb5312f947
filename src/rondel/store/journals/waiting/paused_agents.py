"""Agents that an operator has paused, and the runs that are parked until they are resumed.

A parked run is a queued one that never falls due. So it keeps its place on its thread, and no scheduler has
to know of pauses. Each claim, and each write that starts a call, learns of one from a subquery.
"""

from collections.abc import Sequence
from datetime import UTC, datetime

from rondel.core.entries import RunPaused
from rondel.core.waits.agent_pause import AgentPause
from rondel.store import signals
from rondel.store.access import audit
from rondel.store.conditions import distinct, equal, joined
from rondel.store.journals import journal
from rondel.store.transaction import Transaction, escape, marks, unescape

NEVER = 1e11  # When a parked run is due.
ALL_TENANTS = ""

# Whoever parks a run shares this lock, and a resume holds it alone, so that no run is parked behind a resume.
_LOCK = "paused agents"
_PARKED_AT_ONCE = 500


def covers(table: str) -> str:
    """SQL that is true of a row of `runs` or `threads` whose own agent is paused."""
    return (
        f"EXISTS (SELECT 1 FROM paused_agents AS pause WHERE pause.agent = {table}.agent "
        f"AND pause.tenant IN ('', {table}.tenant))"
    )


def first_paused(tx: Transaction, agents: Sequence[str], tenant: str) -> str | None:
    sql = f"SELECT agent FROM paused_agents WHERE agent IN ({marks(agents)}) AND tenant IN ('', ?)"
    paused = tx.execute(sql, (*agents, escape(tenant)))
    return next((agent for agent in agents if (agent,) in paused), None)


def is_still_paused(tx: Transaction, agent: str, tenant: str) -> bool:
    """If so, it stays paused until this transaction ends."""
    tx.lock_name(_LOCK, shared=True)
    return bool(first_paused(tx, [agent], tenant))


def park(tx: Transaction, agent: str, runs: Sequence[tuple[int, str]]) -> None:
    """The number and id of queued runs whose rows the caller holds."""
    _, type, at, data, _ = journal.stored(RunPaused(at=tx.now(), agent=agent))
    tx.execute_many(
        "UPDATE runs SET due_at = ?, paused_by = ?, left_because = NULL WHERE n = ?",
        [(NEVER, agent, n) for n, _ in runs],
    )
    tx.execute_many(
        "INSERT INTO journal (run, tenant, type, at, data, seq) SELECT n, tenant, ?, ?, ?, "
        "(SELECT max(seq) + 1 FROM journal WHERE run = runs.n) FROM runs WHERE n = ?",
        [(type, at, data, n) for n, _ in runs],
    )
    for _, id in runs:
        signals.changed(tx, id)


def pause(tx: Transaction, agent: str, tenant: str, by: str | None) -> AgentPause:
    """Pausing twice changes nothing."""
    key = agent, escape(tenant)
    tx.lock_name(_LOCK)
    sql = "INSERT INTO paused_agents (agent, tenant, at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING RETURNING at"
    if tx.execute(sql, (*key, tx.now())):
        audit.record(tx, "agent.paused", tenant=tenant, by=by, details={"agent": agent})
    [(at,)] = tx.execute("SELECT at FROM paused_agents WHERE agent = ? AND tenant = ?", key)
    return AgentPause(agent, tenant or None, datetime.fromtimestamp(at, UTC))


def park_backlog(tx: Transaction, agent: str, tenant: str, after: int) -> int | None:
    """Parks some of the agent's due runs, and says where to go on. A claim parks any that it misses."""
    if not is_still_paused(tx, agent, tenant):
        return None
    test, values = joined(equal({"status": "queued", "agent": agent, "tenant": tenant or None}))
    rows = tx.lock(
        f"SELECT n, id FROM runs WHERE status <> 'running' AND root IS NULL AND {test} AND n > ? "
        "AND due_at + 0 <= ? ORDER BY n LIMIT ?",
        (*values, after, tx.now(), _PARKED_AT_ONCE),
        wait=False,
    )
    park(tx, agent, rows)
    return int(rows[-1][0]) if len(rows) == _PARKED_AT_ONCE else None


def resume(tx: Transaction, agent: str, tenant: str, by: str | None) -> bool:
    """Says whether there was such a pause. Runs that another pause of the agent covers stay parked."""
    tx.lock_name(_LOCK)
    sql = "DELETE FROM paused_agents WHERE agent = ? AND tenant = ? RETURNING at"
    if not tx.execute(sql, (agent, escape(tenant))):
        return False
    audit.record(tx, "agent.resumed", tenant=tenant, by=by, details={"agent": agent})
    # They fall due in the order in which they came.
    tx.execute(
        "UPDATE runs SET paused_by = NULL, due_at = CASE WHEN created_at < ? THEN created_at ELSE ? END "
        "WHERE paused_by = ? AND NOT EXISTS (SELECT 1 FROM paused_agents AS pause "
        "WHERE pause.agent = runs.paused_by AND pause.tenant IN ('', runs.tenant))",
        (tx.now() - 1, tx.now() - 1, agent),
    )
    _hasten_jobs(tx, agent)
    signals.look(tx)
    return True


def _hasten_jobs(tx: Transaction, agent: str) -> None:
    """The jobs that call a model put themselves off during a pause. Any that this misses are due soon."""
    put_off = tx.lock(
        "SELECT n FROM jobs WHERE kind IN ('write_back', 'summary') AND status = 'queued' AND failures = 0 "
        "AND due_at > ? AND (SELECT agent FROM runs WHERE runs.n = jobs.run) = ?",
        (tx.now(), agent),
        wait=False,
    )
    tx.execute_many("UPDATE jobs SET due_at = ? WHERE n = ?", [(tx.now(), n) for (n,) in put_off])


def listed(tx: Transaction, tenant: str | None) -> list[AgentPause]:
    """With a tenant, only the pauses that hold for it."""
    test, values = ("TRUE", []) if tenant is None else ("tenant IN ('', ?)", [escape(tenant)])
    rows = tx.execute(
        f"SELECT agent, tenant, at FROM paused_agents WHERE {test} ORDER BY agent, tenant", values
    )
    return [
        AgentPause(agent, unescape(of) or None, datetime.fromtimestamp(at, UTC)) for agent, of, at in rows
    ]


def known_agents(tx: Transaction) -> set[str]:
    """Those that have a worker or a pause, or have had a run. For a caller with no agents of its own."""
    found = {
        name for (name,) in tx.execute("SELECT agent FROM workers UNION SELECT agent FROM paused_agents")
    }
    for root in ("root IS NULL", "root IS NOT NULL"):
        indexed = f"status <> 'running' AND {root}"
        for status in distinct(tx, "runs", "status", {indexed: ()}):
            found.update(distinct(tx, "runs", "agent", {indexed: (), "status = ?": [status]}))
    return {name for name in found if " " not in name}  # `workers` also notes who works on a thread alone.
