"""Which agents have a live worker. Ownership of runs is not decided here: that is a matter of leases."""

from collections.abc import Sequence

from rondel.common.ids import new_id
from rondel.store.transaction import Transaction

# The start of a worker's id says whether it takes any run of its agents, or only those of its own threads.
FOR_ALL, FOR_ITS_OWN = "wrk", "own"
# Its end, after a dot, is its setup. This is the setup of a worker that uses its agents' own models.
PLAIN = "plain"


def new_worker(setup: str, *, own_only: bool) -> str:
    return f"{new_id(FOR_ITS_OWN if own_only else FOR_ALL)}.{setup}"


def announce(tx: Transaction, worker: str, agents: Sequence[str], seconds: float) -> None:
    now = tx.now()
    # A frozen worker may hold its own rows, and is not waited for.
    gone = tx.lock("SELECT id, agent FROM workers WHERE alive_until < ?", (now,), wait=False)
    tx.execute_many("DELETE FROM workers WHERE id = ? AND agent = ?", gone)
    strike_off(tx, worker)
    tx.execute_many(
        "INSERT INTO workers (id, agent, alive_until, set_at) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        [(worker, agent, now + seconds, now) for agent in agents],
    )


def strike_off(tx: Transaction, worker: str) -> None:
    tx.execute("DELETE FROM workers WHERE id = ?", (worker,))


def listed(tx: Transaction) -> list[str]:
    return [id for (id,) in tx.execute("SELECT DISTINCT id FROM workers WHERE alive_until > ?", [tx.now()])]


def live_setups(tx: Transaction, agent: str) -> dict[str, bool]:
    """For each, whether one of its workers takes any run of the agent, and not only its own threads'."""
    found: dict[str, bool] = {}
    for id in _alive(tx, agent):
        setup = id.partition(".")[2] or PLAIN
        found[setup] = found.get(setup, False) or id.startswith(FOR_ALL)
    return found


def with_setup(tx: Transaction, agent: str, setup: str) -> list[str]:
    """The live ones that take any run of the agent."""
    return [id for id in _alive(tx, agent) if id.startswith(FOR_ALL) and id.partition(".")[2] == setup]


def _alive(tx: Transaction, agent: str) -> list[str]:
    rows = tx.execute("SELECT id FROM workers WHERE agent = ? AND alive_until > ?", (agent, tx.now()))
    return [id for (id,) in rows]


def any_alive(tx: Transaction, agent: str) -> bool:
    sql = f"SELECT 1 FROM workers WHERE agent = ? AND alive_until > ? AND id LIKE '{FOR_ALL}%'"
    return bool(tx.execute(sql, (agent, tx.now())))
