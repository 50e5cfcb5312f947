"""Which agents have a live worker. Ownership of runs is not decided here: that is a matter of leases."""

from collections.abc import Sequence

from rondel.store.transaction import Transaction

# The start of a worker's id says whether it takes any run of its agents, or only those of its own threads.
FOR_ALL, FOR_ITS_OWN = "wrk", "own"
# Its end, after a dot, is its setup. This is the setup of a worker that uses its agents' own models.
PLAIN = "plain"


def announce(tx: Transaction, worker: str, agents: Sequence[str], seconds: float) -> None:
    now = tx.now()
    # A frozen worker may hold its own rows, and is not waited for.
    gone = tx.lock("SELECT id, agent FROM workers WHERE alive_until < ?", (now,), wait=False)
    tx.execute_many("DELETE FROM workers WHERE id = ? AND agent = ?", gone)
    tx.execute("DELETE FROM workers WHERE id = ?", (worker,))
    tx.execute_many(
        "INSERT INTO workers (id, agent, alive_until, set_at) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [(worker, agent, now + seconds, now) for agent in agents],
    )


def live_setups(tx: Transaction, agent: str | None = None) -> set[str]:
    """A plain worker for a few threads is left out, since it would not take the others' runs."""
    rows = tx.execute("SELECT id, agent FROM workers WHERE alive_until > ?", (tx.now(),))
    found = [(id, id.partition(".")[2]) for id, its in rows if agent in (None, its)]
    return {setup for id, setup in found if setup and (setup != PLAIN or id.startswith(FOR_ALL))}


def any_alive(tx: Transaction, agent: str) -> bool:
    sql = f"SELECT 1 FROM workers WHERE agent = ? AND alive_until > ? AND id LIKE '{FOR_ALL}%'"
    return bool(tx.execute(sql, (agent, tx.now())))
