"""Which scheduler a PostgreSQL database is under. The table `dispatch` has a row while that is Temporal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from rondel.common.errors import ConfigError
from rondel.common.ids import digest
from rondel.store.postgres.schema import UNHURRIED
from rondel.store.transaction import Transaction
from rondel.store.work import handovers, workers

if TYPE_CHECKING:
    from rondel.store.postgres.pipeline import PostgresConnection

# Workers under Temporal renew nothing. Each of the fleet's rounds vouches for those that are still listed.
VOUCHED_SECONDS = 150


class TemporalLocation(NamedTuple):
    """It is stored in the database, so it holds no secret."""

    address: str
    namespace: str
    tls: int
    namespace_id: str = ""  # Temporal's own, which is the same by whatever address it is reached.

    def __str__(self) -> str:
        return f"Temporal at {self.address} (namespace {self.namespace})"


class Dispatch(NamedTuple):
    id: str  # Tells this database's queues from those of others in the namespace.
    salt: str  # Keeps a tenant's name from being guessed from its fairness key.
    triggers: str  # A digest of their definitions.
    place: TemporalLocation


def read(tx: Transaction) -> Dispatch | None:
    rows = tx.execute(f"SELECT id, salt, triggers, {', '.join(TemporalLocation._fields)} FROM dispatch")
    return Dispatch(rows[0][0], rows[0][1], rows[0][2], TemporalLocation(*rows[0][3:])) if rows else None


def join(
    tx: Transaction, place: TemporalLocation, worker: str, agents: Sequence[str], lease: float
) -> Dispatch:
    """Lists a worker, and first moves the database to this Temporal if no live worker stands against it."""
    tx.lock_name("dispatch")
    [(schema, word)] = tx.execute("SELECT current_schema(), name FROM channel")
    triggers, before = handovers.triggers(schema), read(tx)
    now = Dispatch(f"rondel-{digest('id', word)[:12]}", digest("salt", word), digest(*triggers), place)
    is_same = before is not None and before.place.namespace_id == place.namespace_id
    # The same address with another id is a Temporal that has lost its data.
    if not is_same and not (before and before.place[:2] == place[:2]):
        _require_no_workers(tx, before and before.place, place)
    tx.execute("DELETE FROM dispatch")
    tx.execute("INSERT INTO dispatch VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*now[:3], *place, lease))
    if not is_same:
        tx.execute("DELETE FROM workers")
    if not (is_same and before and before.triggers == now.triggers):
        # Making a trigger waits for the table's writers, so each row is either noted here or by the trigger.
        tx.execute(UNHURRIED)
        handovers.stop_noting(tx)
        for statement in triggers:
            tx.execute(statement)
        handovers.note_all(tx)
    elif tx.execute("SELECT 1 FROM workers WHERE alive_until < ? LIMIT 1", [tx.now()]):
        handovers.note_all(tx)  # The whole fleet was away. This database may have come from a backup.
    workers.announce(tx, worker, agents, VOUCHED_SECONDS)
    return now


def leave(tx: Transaction, worker: str, agents: Sequence[str], lease: float) -> None:
    """Lists a worker that claims rows, and first takes the database from Temporal, on the same condition."""
    tx.lock_name("dispatch")
    if before := read(tx):
        _require_no_workers(tx, before.place, None)
        handovers.stop_noting(tx)
        tx.execute("DELETE FROM dispatch")
        # What a dead worker held under Temporal has a lease that would never end.
        now = tx.now()
        held = "status = 'running' AND worker IS NOT NULL"
        tx.execute(f"UPDATE runs SET lease_until = ?, worker = NULL WHERE head = 1 AND {held}", [now])
        tx.execute(f"UPDATE jobs SET due_at = ?, worker = NULL WHERE {held}", [now])
    workers.announce(tx, worker, agents, lease)


def _require_no_workers(
    tx: Transaction, theirs: TemporalLocation | None, ours: TemporalLocation | None
) -> None:
    [(until,)] = tx.execute("SELECT max(alive_until) FROM workers")
    if until and (left := until - tx.now()) > 0:
        raise ConfigError(
            f"The workers on this database use {theirs or 'no Temporal'}, and this one is set to use "
            f"{ours or 'none'}. Give all of them the same [fleet]. To change it, stop them all first. "
            f"If they were killed, wait up to {left + 1:.0f} seconds."
        )


class Round(NamedTuple):
    has_vouched: bool  # It does so at most every ten seconds.
    is_any_owed: bool
    # Seconds since the inbox's newest row came. None with no row, or if NOTIFY tells of new rows.
    inbox_age: float | None


def make_round(tx: Transaction) -> Round:
    """Vouches for the listed workers, since the dead are struck off. An idle fleet sends no other query."""
    postgres, now = cast("PostgresConnection", tx), "date_part('epoch', statement_timestamp())"
    [(has_vouched, is_any_owed, inbox_age, is_heard)] = postgres.repeatable(
        f"WITH vouched AS (UPDATE workers SET alive_until = {now} + ?, set_at = {now} "
        f"WHERE alive_until < {now} + ? RETURNING 1) "
        "SELECT EXISTS (SELECT 1 FROM vouched), EXISTS (SELECT 1 FROM handovers), "
        f"(SELECT {now} - created_at FROM inbox ORDER BY id DESC LIMIT 1), heard FROM channel",
        (VOUCHED_SECONDS, VOUCHED_SECONDS - 10),
    )
    # Behind a pooler, LISTEN may not work.
    return Round(has_vouched, is_any_owed, None if is_heard and not postgres.pooled else inbox_age)


def take_thread(tx: Transaction, worker: str, thread: int) -> None:
    """From now on this thread's work is offered to this worker first."""
    tx.execute(
        "INSERT INTO workers (id, agent, alive_until, set_at) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
        (worker, f"{handovers.OF_THREAD}{thread}", tx.now() + VOUCHED_SECONDS, tx.now()),
    )
