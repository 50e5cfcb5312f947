"""What a transaction tells the other processes of a fleet. PostgreSQL passes it on at the commit.

A signal only saves waiting: the tables say what is so. On SQLite, processes watch the file instead.
"""

import json

from rondel.store.transaction import Transaction

# Each follows the random word in the table `channel`, to make a channel's name.
EVERYONE = ".all"
WORKERS = ".workers"


def due(tx: Transaction, agent: str) -> None:
    """A run of this agent can be claimed now."""
    _send(tx, WORKERS, "due", agent)


def look(tx: Transaction) -> None:
    """Anything else that concerns workers: a new head of a thread, a timer, a job, a run taken away."""
    _send(tx, WORKERS, "look")


def changed(tx: Transaction, run_id: str) -> None:
    """Someone other than its driver has written to this run's journal."""
    _send(tx, EVERYONE, "changed", run_id)
    look(tx)


def _send(tx: Transaction, to: str, *note: str) -> None:
    if tx.dialect == "postgres":
        # Unlike `execute`, this waits for no answer.
        tx.execute_many("SELECT pg_notify(name || ?, ?) FROM channel", [(to, json.dumps([note]))])
