"""What runtimes on one database tell each other about their settings. No key is stored, only a digest.

A setup is the `model` that a runtime was given in place of its agents' own, with its keys.
"""

from collections.abc import Collection
from typing import NamedTuple

from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape, unescape
from rondel.store.work import workers

DECLARED = "declared"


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


def opened(tx: Transaction, id: str) -> str | None:
    """Gives the setup that this one follows: the last to be opened, if this is new and no other runs."""
    is_new = not tx.execute("SELECT 1 FROM setups WHERE id = ? AND tenant = ''", (id,))
    last = tx.execute("SELECT id FROM setups WHERE tenant = '' ORDER BY at DESC LIMIT 1")
    tx.execute(
        "INSERT INTO setups (id, tenant, at) VALUES (?, '', ?) "
        "ON CONFLICT (id, tenant) DO UPDATE SET at = excluded.at",
        (id, tx.now()),
    )
    return str(last[0][0]) if is_new and last and not workers.live_setups(tx) - {id, workers.PLAIN} else None


def opened_at(tx: Transaction, id: str) -> float:
    rows = tx.execute("SELECT at FROM setups WHERE id = ? AND tenant = ''", (id,))
    return float(rows[0][0]) if rows else 0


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


def explain(tx: Transaction, tenant: str, stamp: str, why: str, most: int = 200) -> None:
    """Notes on the runs that are due why they are still queued."""
    rows = tx.lock(
        "SELECT n FROM runs WHERE ended_at IS NULL AND status = 'queued' AND tenant = ? AND due_at <= ? "
        "AND stamp = ? AND left_because IS NULL LIMIT ?",
        (escape(tenant), tx.now(), stamp, most),
        wait=False,
    )
    tx.execute_many("UPDATE runs SET left_because = ? WHERE n = ?", [(escape(why), n) for (n,) in rows])
