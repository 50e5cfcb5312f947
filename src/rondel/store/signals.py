"""What a transaction tells the other processes of a fleet. It is passed on only after the commit.

A signal only saves waiting: the tables say what is so. On SQLite, processes watch the file instead.
"""

import json
from collections.abc import Callable, Sequence

from rondel.store.transaction import Signal, Transaction

# Each follows the random word in the table `channel`, to make a channel's name.
EVERYONE = ".all"
WORKERS = ".workers"

Publish = Callable[[Sequence[Signal]], None]  # Passes signals on in PostgreSQL's place.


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
    if tx.signals is not None:
        tx.signals.append((to, note))
    elif tx.dialect == "postgres":
        # Unlike `execute`, this waits for no answer.
        sql = "SELECT pg_notify(name || ?, ?) FROM channel WHERE heard = 1"
        if to == WORKERS:  # Under Temporal they hear from that, and a NOTIFY would make commits take turns.
            sql += " AND NOT EXISTS (SELECT 1 FROM dispatch)"
        tx.execute_many(sql, [(to, json.dumps([note]))])


def secret_word(tx: Transaction) -> str:
    """Known only to those who can read this database. One that was restored from a dump has another."""
    [row] = tx.execute(
        "SELECT name, channel.tableoid::bigint, pg_database.oid::bigint FROM channel, pg_database "
        "WHERE datname = current_database()"
    )
    return " ".join(map(str, row))


def set_heard(tx: Transaction, heard: bool) -> None:
    """Whether workers LISTEN. If they do not, neither the inbox nor a client sends them a NOTIFY."""
    tx.execute("UPDATE channel SET heard = ? WHERE heard <> ?", (int(heard), int(heard)))
