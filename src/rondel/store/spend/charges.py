"""Reserves a call against the spend caps and its batch's budget, and settles it."""

import calendar
import random
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from rondel.core.costs.budget import Budget, Plan, Spendable, SpendCap
from rondel.core.entries import Settled
from rondel.store.journals.journal import RunRef
from rondel.store.spend import slices
from rondel.store.spend.ledger import (
    DAY,
    KEY,
    MOST,
    PARTS,
    PICO,
    add_counts,
    from_pico,
    matching,
    part_of,
    payer_of,
    to_pico,
)
from rondel.store.transaction import Transaction, escape, marks

T = TypeVar("T")
_NEAR = 8  # With room for fewer calls than this, what is left shapes the call.
_TOTAL = f"SELECT pico FROM spend_totals WHERE ({KEY}) = (?, ?, ?, ?)"
_THEIR_TOTALS = """day IN (?, ?) AND tenant IN ('', ?) AND "user" IN ('', ?) AND agent IN ('', ?, ?)"""
_ORPHANED = (
    "NOT EXISTS (SELECT 1 FROM runs AS own JOIN runs AS top ON top.n = coalesce(own.root, own.n) "
    "WHERE own.n = reservations.run AND top.status = 'running' AND top.lease_until >= ?) "
    "AND NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.run = reservations.run AND jobs.kind = reservations.job "
    "AND jobs.status = 'running' AND jobs.due_at >= ?)"
)


class _Total(NamedTuple):
    """The key of a running total, in which an empty name stands for all."""

    period: int  # A day's number, or for a month the negative of its first day's.
    tenant: str
    user: str
    agent: str

    @property
    def days(self) -> Sequence[int]:
        if self.period > 0:
            return [self.period]
        first = datetime.fromtimestamp(-self.period * DAY, UTC)
        return range(-self.period, -self.period + calendar.monthrange(first.year, first.month)[1])


def _month_of(day: int) -> int:
    return -(day - datetime.fromtimestamp(day * DAY, UTC).day + 1)


def hold(
    tx: Transaction,
    run: RunRef,
    job: str,
    caps: Sequence[SpendCap],
    plan: Plan[T],
    batch: str | None = None,
) -> T | None:
    """Reserves a call. `plan` is told what settled calls have left.

    None says that only other calls' reservations are in the way.
    """
    release(tx, run, job)
    day = int(tx.now() // DAY)
    scopes = _scopes(caps, day)
    _start_totals(tx, [scope for scope, _ in scopes])
    in_batch, spare_in_batch = _left_in_batch(tx, batch) if batch else (Spendable(), Spendable())
    left = {scope: most - _settled(tx, scope) for scope, most in scopes}
    spare = {scope: room - _sum(tx, "reservations", scope) for scope, room in left.items()}
    call, worst = plan(in_batch._replace(usd=_usd(min(left.values(), default=None))))
    if scopes and min(spare.values()) < _NEAR * to_pico(worst.usd):
        # A dead worker's call will be charged its reservation, so nobody need wait for it.
        least = min(room - _sum(tx, "reservations", scope, orphaned=True) for scope, room in left.items())
        call, worst = plan(in_batch._replace(usd=_usd(least)))
    if (pico := to_pico(worst.usd)) or (batch and worst.tokens):
        spare_now = spare_in_batch._replace(usd=_usd(min(spare.values(), default=None)))
        if not spare_now.covers(worst) or not _take_from_slices(tx, scopes, pico):
            return None
        handed_to = _handed_to(caps, run.top.identity.agent)
        tx.execute(
            f"INSERT INTO reservations (run, job, {KEY}, pico, batch, tokens, handed_to) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (run.n, job, day, *payer_of(run), pico, batch, worst.tokens, handed_to),
        )
    return call


def _handed_to(caps: Sequence[SpendCap], asked: str | None) -> str | None:
    """The agent, other than the one that was asked, whose caps a call is under."""
    return next((cap.agent for cap in caps if cap.agent not in (None, asked)), None)


def open_batch(tx: Transaction, id: str, tenant: str, budget: Budget) -> None:
    """One that is run again keeps what it has spent, under the budget that it is given now."""
    tx.execute(
        "INSERT INTO batches (id, tenant, pico, tokens, most_pico, most_tokens) VALUES (?, ?, 0, 0, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET most_pico = excluded.most_pico, most_tokens = excluded.most_tokens",
        (
            id,
            escape(tenant),
            None if budget.usd is None else min(MOST, int(budget.usd * PICO)),
            budget.tokens,
        ),
    )


def of_batch(tx: Transaction, id: str) -> Decimal:
    return Decimal(tx.execute("SELECT pico FROM batches WHERE id = ?", (id,))[0][0]) / PICO


def _left_in_batch(tx: Transaction, id: str) -> tuple[Spendable, Spendable]:
    """What is left once dead workers' calls are charged, and what is left once all calls under way are."""
    left = "SELECT most_pico - pico, most_tokens - tokens FROM batches WHERE id = ?"
    if not (rows := tx.lock(f"{left} AND coalesce(most_pico, most_tokens) IS NOT NULL", (id,))):
        return Spendable(), Spendable()
    [(pico, tokens)] = rows

    def without(test: str, *values: float) -> Spendable:
        [(held_pico, held_tokens)] = tx.execute(
            f"SELECT coalesce(sum(pico), 0), coalesce(sum(tokens), 0) FROM reservations "
            f"WHERE batch = ? AND {test}",
            (id, *values),
        )
        return Spendable(
            batch_usd=None if pico is None else _usd(pico - int(held_pico)),
            batch_tokens=None if tokens is None else tokens - int(held_tokens),
        )

    return without(_ORPHANED, tx.now(), tx.now()), without("TRUE")


def _is_sliced(tx: Transaction, scope: _Total) -> bool:
    """A person has few calls at once, and SQLite has one writer."""
    return tx.dialect == "postgres" and not scope.user


def _settled(tx: Transaction, scope: _Total, *, lock: bool = True) -> int:
    """A total that is sliced is never locked here."""
    if _is_sliced(tx, scope):
        return int(tx.execute(slices.SETTLED, scope * 2)[0][0])
    return int((tx.lock if lock else tx.execute)(_TOTAL, scope)[0][0])


def _take_from_slices(tx: Transaction, scopes: Sequence[tuple[_Total, int]], pico: int) -> bool:
    return all(
        slices.take(tx, scope, most, _summing(tx, "reservations", scope), pico)
        for scope, most in scopes
        if pico and _is_sliced(tx, scope)
    )


def _scopes(caps: Sequence[SpendCap], day: int) -> list[tuple[_Total, int]]:
    """In one order, so that no two transactions deadlock. Those that are sliced are locked after the rest."""
    return sorted(
        (
            _Total(_month_of(day) if cap.monthly else day, *(escape(name or "") for name in cap[:3])),
            int(cap.usd * PICO),
        )
        for cap in caps
    )


class Advance(NamedTuple):
    key: tuple[int, str, str, str]
    part: int
    unpriced: int
    tokens: int
    pico: int
    handed_to: str | None

    def add(self, tx: Transaction, times: int, *, reported: bool = False) -> None:
        counts = (1, self.unpriced, self.tokens, 0, 0, self.pico)
        add_counts(tx, (*self.key, self.part), [times * count for count in counts], reported=reported)


def advance(
    tx: Transaction,
    payer: tuple[str, str | None, str | None],
    caps: Sequence[SpendCap],
    tokens: int,
    usd: Decimal | None,
) -> Advance | bool:
    """Charges a call's worst case at once. Where it cannot, says whether to ask again."""
    day = int(tx.now() // DAY)
    scopes, pico = _scopes(caps, day), to_pico(usd or Decimal(0))
    if not all(tx.execute(_TOTAL, scope) for scope, _ in scopes):
        # Starting a total takes locks in another order than charging does.
        _start_totals(tx, [scope for scope, _ in scopes])
        return True
    key = day, escape(payer[0]), escape(payer[1] or ""), payer[2] or ""
    if any(_settled(tx, scope, lock=False) + pico > most for scope, most in scopes):
        return False
    _share_totals(tx, key[1:])
    part, handed_to = part_of(tx, key[2], random.randrange(PARTS)), _handed_to(caps, payer[2])
    charged = Advance(key, part, int(usd is None), tokens, pico, handed_to)
    charged.add(tx, 1)
    sliced = _add_to_unsliced(tx, key, pico, handed_to) if pico else []
    # Only now are the totals locked, and with them the reservations.
    if any(
        _settled(tx, scope) + _sum(tx, "reservations", scope) > most
        for scope, most in scopes
        if not _is_sliced(tx, scope)
    ) or not _take_from_slices(tx, scopes, pico):
        charged.add(tx, -1)
        _add_to_unsliced(tx, key, -pico, handed_to)
        return True
    for scope in sliced:
        slices.add(tx, scope, pico, 0)
    return charged


def correct(tx: Transaction, charged: Advance, tokens: int, usd: Decimal | None) -> None:
    """Corrects an advance to what the call cost. With no tokens, the provider turned the call away."""
    actual = charged._replace(tokens=tokens, pico=to_pico(usd or Decimal(0)))
    _share_totals(tx, charged.key[1:])
    # If its person has been erased meanwhile, the row is gone and must not come back.
    if tx.lock(f"SELECT 1 FROM spend WHERE ({KEY}, part) = (?, ?, ?, ?, ?)", (*charged.key, charged.part)):
        charged.add(tx, -1)
        actual.add(tx, int(bool(tokens)), reported=True)
    _add_to_totals(tx, charged.key, actual.pico - charged.pico, 0, charged.handed_to)


def _share_totals(tx: Transaction, payer: Sequence[str]) -> None:
    """Keeps this payer's totals from being started until the transaction ends."""
    if tx.dialect == "postgres":  # On SQLite, a write already holds the whole file.
        for name in dict.fromkeys((_lock_name("", ""), _lock_name(*payer[:2]))):
            tx.lock_name(name, shared=True)


def _add_to_totals(
    tx: Transaction, key: Sequence[Any], pico: int, reserved: int, handed_to: str | None
) -> None:
    for scope in _add_to_unsliced(tx, key, pico, handed_to) if pico or reserved else ():
        slices.add(tx, scope, pico, max(0, reserved - pico))


def _add_to_unsliced(tx: Transaction, key: Sequence[Any], pico: int, handed_to: str | None) -> list[_Total]:
    """Gives the payer's sliced totals, to which the caller must still add.

    After a hand-off the agent that was asked still pays, but the cost counts in both agents' totals.
    """
    theirs = _month_of(key[0]), *key, handed_to or ""
    found = tx.execute(f"SELECT {KEY} FROM spend_totals WHERE {_THEIR_TOTALS}", theirs)
    totals = sorted(map(_Total._make, found))  # They are locked in the order that `hold` takes.
    tx.execute_many(
        f"UPDATE spend_totals SET pico = pico + ? WHERE ({KEY}) = (?, ?, ?, ?)",
        [(pico, *scope) for scope in totals if pico and not _is_sliced(tx, scope)],
    )
    return [scope for scope in totals if _is_sliced(tx, scope)]


def release(tx: Transaction, run: RunRef, job: str) -> None:
    tx.execute("DELETE FROM reservations WHERE run = ? AND job = ?", (run.n, job))


def settle(tx: Transaction, run: RunRef, entry: Settled) -> None:
    """A call that ends after midnight is charged to the day and month whose caps allowed it."""
    job, payer = entry.job, payer_of(run)
    tokens = [min(count, PICO) for count in entry.tokens[:3]]
    pico = to_pico(entry.usd or Decimal(0))
    if pico:
        _share_totals(tx, payer)
    [(held_on, reserved, batch, handed_to, capped)] = tx.execute(
        "SELECT max(day), max(pico), max(batch), max(handed_to), EXISTS (SELECT 1 FROM spend_totals) "
        "FROM reservations WHERE run = ? AND job = ?",
        (run.n, job),
    )
    if batch:  # Before the totals, as `hold` locks them.
        sql = "UPDATE batches SET pico = pico + ?, tokens = tokens + ? WHERE id = ?"
        tx.execute(sql, (pico, sum(tokens[:2]), batch))
    key = (int(tx.now() // DAY) if held_on is None else held_on, *payer)
    if entry.is_billed:
        row = (*key, part_of(tx, payer[1], run.top.n))
        add_counts(tx, row, (1, int(entry.usd is None), *tokens, pico), reported=not entry.estimated)
    if capped:
        _add_to_totals(tx, key, pico, reserved or 0, handed_to)
    if held_on is not None:
        release(tx, run, job)


def _usd(pico: int | None) -> Decimal | None:
    return None if pico is None else from_pico(pico)


def _start_totals(tx: Transaction, scopes: Sequence[_Total]) -> None:
    """A total starts from what has been spent. A call that is being settled just then must not be missed."""
    if missing := [scope for scope in scopes if not tx.execute(_TOTAL, scope)]:
        for name in sorted({_lock_name(scope.tenant, scope.user) for scope in missing}):
            tx.lock_name(name)
    for scope in missing:
        tx.execute(
            f"INSERT INTO spend_totals ({KEY}, pico) VALUES (?, ?, ?, ?, ?) ON CONFLICT DO NOTHING",
            (*scope, _sum(tx, "spend", scope)),
        )
        if _is_sliced(tx, scope):
            slices.drop_old(tx, scope)


def _lock_name(tenant: str, user: str) -> str:
    """A person's first call of the day holds up no one else's."""
    return f"spend {tenant} {user}" if user else "spend"


def _sum(tx: Transaction, table: str, scope: _Total, *, orphaned: bool = False) -> int:
    return int(tx.execute(*_summing(tx, table, scope, orphaned=orphaned))[0][0])


def _summing(tx: Transaction, table: str, scope: _Total, *, orphaned: bool = False) -> slices.Query:
    days, (test, values) = scope.days, matching((scope.tenant, scope.user, ""))
    if scope.agent:
        test += " AND ? IN (agent, handed_to)" if table == "reservations" else " AND agent = ?"
        values.append(scope.agent)
    test, times = (f"{test} AND {_ORPHANED}", [tx.now()] * 2) if orphaned else (test, [])
    # Listed, and not as a range, so that the index leads to one payer's rows.
    sql = f"SELECT coalesce(sum(pico), 0) FROM {table} WHERE day IN ({marks(days)}){test}"
    return sql, (*days, *values, *times)
