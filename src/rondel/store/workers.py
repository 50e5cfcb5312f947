"""Which agents have a live worker. It only informs people: ownership of runs is a matter of leases."""

from collections.abc import Sequence

from rondel.store.transaction import Transaction


def announce(tx: Transaction, worker: str, agents: Sequence[str], seconds: float) -> None:
    now = tx.now()
    tx.execute("DELETE FROM workers WHERE id = ? OR alive_until < ?", (worker, now))
    tx.execute_many(
        "INSERT INTO workers (id, agent, alive_until) VALUES (?, ?, ?)",
        [(worker, agent, now + seconds) for agent in agents],
    )


def any_alive(tx: Transaction, agent: str) -> bool:
    return bool(tx.execute("SELECT 1 FROM workers WHERE agent = ? AND alive_until > ?", (agent, tx.now())))
