"""What runtimes on one database tell each other about their settings. No key is stored, only a digest.

`rondel.deployment.setup` says what a setup is.
"""

from collections.abc import Collection
from typing import NamedTuple

from rondel.store import signals
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape, unescape

DECLARED = "declared"
OPENED = ""  # In a tenant's place, it says that the setup has been opened.


class Stamp(NamedTuple):
    """The settings that a run was accepted under."""

    setup: str
    declared: bool  # Its tenant had settings of its own.

    def __str__(self) -> str:
        return f"{self.setup} {DECLARED}" if self.declared else self.setup

    @classmethod
    def read(cls, stored: str) -> "Stamp":
        setup, _, declared = stored.partition(" ")
        return cls(setup, bool(declared))


def note(tx: Transaction, id: str, tenants: Collection[str]) -> None:
    tx.execute_many(
        "INSERT INTO setups (id, tenant, at) VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
        [(id, escape(tenant), tx.now()) for tenant in sorted(tenants)],
    )


def any_opened_but(tx: Transaction, prefix: str) -> bool:
    sql = "SELECT 1 FROM setups WHERE tenant = ? AND substr(id, 1, ?) <> ? LIMIT 1"
    return bool(tx.execute(sql, (OPENED, len(prefix), prefix)))


def tenants_of(tx: Transaction, id: str, most: int, after: str = "") -> list[str]:
    sql = "SELECT tenant FROM setups WHERE id = ? AND tenant > ? ORDER BY tenant LIMIT ?"
    return [unescape(tenant) for (tenant,) in tx.execute(sql, (id, escape(after), most))]


def of_tenant(tx: Transaction, tenant: str) -> list[str]:
    """The setups that have accepted its runs, the latest first, and DECLARED if it has been."""
    sql = "SELECT id FROM setups WHERE tenant = ? ORDER BY at DESC"
    return [id for (id,) in tx.execute(sql, (escape(tenant),))]


def stamp_of(tx: Transaction, run: RunRef) -> str:
    rows = tx.execute("SELECT stamp FROM runs WHERE n = ?", (run.n,))
    return str(rows[0][0]) if rows else ""


def restamp(tx: Transaction, run: RunRef, stamp: str) -> None:
    tx.execute("UPDATE runs SET stamp = ? WHERE n = ?", (stamp, run.n))


def adopt(tx: Transaction, run: RunRef, setup: str) -> None:
    """Gives `setup` all the work that is left of this run's setup, or only this run if it has none."""
    old = Stamp.read(stamp_of(tx, run)).setup
    if not old:
        restamp(tx, run, setup)
    unfinished = "SELECT n FROM runs WHERE ended_at IS NULL UNION SELECT run FROM jobs"
    for declared in (False, True) if old else ():
        stamps = str(Stamp(setup, declared)), str(Stamp(old, declared))
        _restamp_reminders(tx, *stamps)
        tx.execute(
            f"UPDATE runs SET stamp = ?, left_because = NULL WHERE stamp = ? AND n IN ({unfinished})",
            stamps,
        )
    signals.look(tx)


def _restamp_reminders(tx: Transaction, new: str, old: str) -> None:
    tx.execute("UPDATE reminders SET stamp = ? WHERE stamp = ?", (new, old))


def explain(tx: Transaction, tenant: str, stamp: str, why: str, most: int = 200) -> None:
    """Notes on the runs that are due why they are still queued."""
    rows = tx.lock(
        "SELECT n FROM runs WHERE ended_at IS NULL AND status = 'queued' AND tenant = ? AND due_at <= ? "
        "AND stamp = ? AND left_because IS NULL LIMIT ?",
        (escape(tenant), tx.now(), stamp, most),
        wait=False,
    )
    tx.execute_many("UPDATE runs SET left_because = ? WHERE n = ?", [(escape(why), n) for (n,) in rows])
