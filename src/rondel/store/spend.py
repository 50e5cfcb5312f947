"""What has been spent, and what is reserved against the spend caps."""

import base64
import calendar
import contextlib
import math
import random
from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, NamedTuple, TypeVar

from rondel.common.errors import ConfigError
from rondel.core.bill import Bill, Tally
from rondel.core.budget import Budget, Plan, Spendable, SpendCap
from rondel.core.entries import Settled
from rondel.store import slices
from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape, marks, pack, unescape, unpack

T = TypeVar("T")

GROUPS = ("day", "tenant", "user", "agent")

_DAY = 86_400
_PICO = 10**12
_MOST = 10**18  # So that one absurd count from a provider cannot overflow a column.
_NEAR = 8  # With room for fewer calls than this, what is left shapes the call.
_PARTS = 32
_OWNER = ("tenant", '"user"', "agent")
_TALLY = ("calls", "unpriced", "input_tokens", "output_tokens", "cached_tokens", "pico")
# The share of each that is a worst case. A worst case has no cached tokens.
_UNREPORTED = tuple(f"unreported_{count}" for count in _TALLY if count != "cached_tokens")
COUNTS = (*_UNREPORTED, *_TALLY)
_SUMS = ", ".join(f"sum({count})" for count in COUNTS)
KEY = f"day, {', '.join(_OWNER)}"
_TOTAL = f"SELECT pico FROM spend_totals WHERE ({KEY}) = (?, ?, ?, ?)"
_THEIR_TOTALS = "day IN (?, ?) AND " + " AND ".join(f"{column} IN ('', ?)" for column in _OWNER)
_ORPHANED = (
    "NOT EXISTS (SELECT 1 FROM runs AS own JOIN runs AS top ON top.n = coalesce(own.root, own.n) "
    "WHERE own.n = reservations.run AND top.status = 'running' AND top.lease_until >= ?) "
    "AND NOT EXISTS (SELECT 1 FROM jobs WHERE jobs.run = reservations.run AND jobs.kind = reservations.job "
    "AND jobs.status = 'running' AND jobs.due_at >= ?)"
)


def adding(counts: Sequence[str]) -> str:
    """SQL that adds to a row. Its values are those of KEY, the part, and these counts."""
    sums = ", ".join(f"{count} = spend.{count} + excluded.{count}" for count in counts)
    return (
        f"INSERT INTO spend ({KEY}, part, {', '.join(counts)}) VALUES (?, ?, ?, ?, ?, {marks(counts)}) "
        f"ON CONFLICT ({KEY}, part) DO UPDATE SET {sums}"
    )


_ADD_REPORTED, _ADD_UNREPORTED = adding(_TALLY), adding(COUNTS)


def _add(tx: Transaction, row: Sequence[Any], counts: Sequence[int], *, reported: bool) -> None:
    """`row` is a key and a part, and `counts` are those of _TALLY."""
    if reported:
        tx.execute(_ADD_REPORTED, (*row, *counts))
    else:
        tx.execute(_ADD_UNREPORTED, (*row, *counts[:4], counts[5], *counts))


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
        first = datetime.fromtimestamp(-self.period * _DAY, UTC)
        return range(-self.period, -self.period + calendar.monthrange(first.year, first.month)[1])


def _month_of(day: int) -> int:
    return -(day - datetime.fromtimestamp(day * _DAY, UTC).day + 1)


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
    day = int(tx.now() // _DAY)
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
        tx.execute(
            f"INSERT INTO reservations (run, job, {KEY}, pico, batch, tokens) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (run.n, job, day, *_payer(run), pico, batch, worst.tokens),
        )
    return call


def open_batch(tx: Transaction, id: str, tenant: str, budget: Budget) -> None:
    """One that is run again keeps what it has spent, under the budget that it is given now."""
    tx.execute(
        "INSERT INTO batches (id, tenant, pico, tokens, most_pico, most_tokens) VALUES (?, ?, 0, 0, ?, ?) "
        "ON CONFLICT (id) DO UPDATE SET most_pico = excluded.most_pico, most_tokens = excluded.most_tokens",
        (
            id,
            escape(tenant),
            None if budget.usd is None else min(_MOST, int(budget.usd * _PICO)),
            budget.tokens,
        ),
    )


def of_batch(tx: Transaction, id: str) -> Decimal:
    return Decimal(tx.execute("SELECT pico FROM batches WHERE id = ?", (id,))[0][0]) / _PICO


def _left_in_batch(tx: Transaction, id: str) -> tuple[Spendable, Spendable]:
    """Once the calls of dead workers are charged, and once every call that is under way is."""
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


def _part(tx: Transaction, user: str, number: int) -> int:
    """Calls that have no user are spread over several rows, so that they do not settle one at a time."""
    return number % _PARTS if tx.dialect == "postgres" and not user else 0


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
            int(cap.usd * _PICO),
        )
        for cap in caps
    )


class Advance(NamedTuple):
    key: tuple[int, str, str, str]
    part: int
    unpriced: int
    tokens: int
    pico: int

    def add(self, tx: Transaction, times: int, *, reported: bool = False) -> None:
        counts = (1, self.unpriced, self.tokens, 0, 0, self.pico)
        _add(tx, (*self.key, self.part), [times * count for count in counts], reported=reported)


def advance(
    tx: Transaction,
    payer: tuple[str, str | None, str | None],
    caps: Sequence[SpendCap],
    tokens: int,
    usd: Decimal | None,
) -> Advance | bool:
    """Charges a call's worst case at once. Where it cannot, says whether to ask again."""
    day = int(tx.now() // _DAY)
    scopes, pico = _scopes(caps, day), to_pico(usd or Decimal(0))
    if not all(tx.execute(_TOTAL, scope) for scope, _ in scopes):
        # Starting a total takes locks in another order than charging does.
        _start_totals(tx, [scope for scope, _ in scopes])
        return True
    key = day, escape(payer[0]), escape(payer[1] or ""), payer[2] or ""
    if any(_settled(tx, scope, lock=False) + pico > most for scope, most in scopes):
        return False
    _share_totals(tx, key[1:])
    charged = Advance(key, _part(tx, key[2], random.randrange(_PARTS)), int(usd is None), tokens, pico)
    charged.add(tx, 1)
    sliced = _add_to_unsliced(tx, key, pico) if pico else []
    # Only now are the totals locked, and with them the reservations.
    if any(
        _settled(tx, scope) + _sum(tx, "reservations", scope) > most
        for scope, most in scopes
        if not _is_sliced(tx, scope)
    ) or not _take_from_slices(tx, scopes, pico):
        charged.add(tx, -1)
        _add_to_unsliced(tx, key, -pico)
        return True
    for scope in sliced:
        slices.add(tx, scope, pico, 0)
    return charged


def correct(tx: Transaction, charged: Advance, tokens: int, usd: Decimal | None) -> None:
    """To what the call did cost. With no tokens, the provider turned it away and it was no call."""
    actual = charged._replace(tokens=tokens, pico=to_pico(usd or Decimal(0)))
    _share_totals(tx, charged.key[1:])
    # If its person has been erased meanwhile, the row is gone and must not come back.
    if tx.lock(f"SELECT 1 FROM spend WHERE ({KEY}, part) = (?, ?, ?, ?, ?)", (*charged.key, charged.part)):
        charged.add(tx, -1)
        actual.add(tx, int(bool(tokens)), reported=True)
    _add_to_totals(tx, charged.key, actual.pico - charged.pico, 0)


def _share_totals(tx: Transaction, payer: Sequence[str]) -> None:
    """Keeps this payer's totals from being started until the transaction ends."""
    if tx.dialect == "postgres":  # On SQLite, a write already holds the whole file.
        for name in dict.fromkeys((_lock_name("", ""), _lock_name(*payer[:2]))):
            tx.lock_name(name, shared=True)


def _add_to_totals(tx: Transaction, key: Sequence[Any], pico: int, reserved: int) -> None:
    for scope in _add_to_unsliced(tx, key, pico) if pico or reserved else ():
        slices.add(tx, scope, pico, max(0, reserved - pico))


def _add_to_unsliced(tx: Transaction, key: Sequence[Any], pico: int) -> list[_Total]:
    """Gives the payer's other totals."""
    found = tx.execute(f"SELECT {KEY} FROM spend_totals WHERE {_THEIR_TOTALS}", (_month_of(key[0]), *key))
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
    job, payer = entry.job, _payer(run)
    tokens = [min(count, _PICO) for count in entry.tokens[:3]]
    pico = to_pico(entry.usd or Decimal(0))
    if pico:
        _share_totals(tx, payer)
    [(held_on, reserved, batch, capped)] = tx.execute(
        "SELECT max(day), max(pico), max(batch), EXISTS (SELECT 1 FROM spend_totals) FROM reservations "
        "WHERE run = ? AND job = ?",
        (run.n, job),
    )
    if batch:  # Before the totals, as `hold` locks them.
        sql = "UPDATE batches SET pico = pico + ?, tokens = tokens + ? WHERE id = ?"
        tx.execute(sql, (pico, sum(tokens[:2]), batch))
    key = (int(tx.now() // _DAY) if held_on is None else held_on, *payer)
    if entry.is_billed:
        row = (*key, _part(tx, payer[1], run.top.n))
        _add(tx, row, (1, int(entry.usd is None), *tokens, pico), reported=not entry.estimated)
    if capped:
        _add_to_totals(tx, key, pico, reserved or 0)
    if held_on is not None:
        release(tx, run, job)


class Report(NamedTuple):
    days: int
    owner: Sequence[str | None]  # A tenant, a user and an agent, of which None matches all.
    by: Sequence[str]  # Among GROUPS.
    agents: Sequence[str] | None = None  # Narrows it to those.
    dearest_first: bool = False


def report(
    tx: Transaction, asked: Report, limit: int, cursor: str | None = None
) -> tuple[list[dict[str, Any]], str | None]:
    """A page, in the order of `by`, and the cursor of the next."""
    test, values = _matching([escape(name or "") for name in asked.owner])
    if asked.agents is not None:
        test, values = f"{test} AND agent IN ({marks(asked.agents) or 'NULL'})", [*values, *asked.agents]
    groups = ", ".join(f'"{group}"' for group in asked.by)
    order = f"-sum(pico), {groups}" if asked.dearest_first else groups
    after = _key(cursor, asked) if cursor is not None else []
    later = f"({order}) > ({marks(after)})" if after else "TRUE"
    later_rows, later_groups = ("TRUE", later) if asked.dearest_first else (later, "TRUE")

    def of_days(which: str, day: int, most: int) -> list[Any]:
        return tx.execute(
            f"SELECT {groups}, {_SUMS} FROM spend "
            f"WHERE day {which} ?{test} AND {later_rows} GROUP BY {groups} HAVING {later_groups} "
            f"ORDER BY {order} LIMIT ?",
            (day, *values, *after, most),
        )

    day = int(tx.now() // _DAY) - asked.days
    if asked.by[0] != "day" or asked.dearest_first:
        rows = of_days(">", day, limit + 1)
    else:
        # A page then sums only the days that are on it.
        rows, day = [], max(day, after[0] - 1) if after else day
        while len(rows) <= limit and (day := _day_after(tx, day)):
            rows += of_days("=", day, limit + 1 - len(rows))
    page = [_row(dict(zip((*asked.by, *COUNTS), row, strict=True))) for row in rows[:limit]]
    if len(rows) <= limit:
        return page, None
    last = rows[limit - 1]
    key = [-int(last[-1])] * asked.dearest_first + list(last[: len(asked.by)])
    return page, base64.urlsafe_b64encode(pack(key)).decode()


class Sum(NamedTuple):
    tenant: str
    agent: str
    bill: Bill


def sums(tx: Transaction, first_day: int, before_day: int | None) -> list[Sum]:
    rows = tx.execute(
        f"SELECT tenant, agent, {_SUMS} FROM spend WHERE day >= ? AND day < ? GROUP BY tenant, agent",
        (first_day, before_day or _MOST),
    )
    return [Sum(unescape(tenant), agent, _bill([*map(int, counts)])) for tenant, agent, *counts in rows]


def any_unpriced(tx: Transaction, first_day: int, owner: Sequence[str | None]) -> bool:
    test, values = _matching([escape(name or "") for name in owner])
    sql = f"SELECT 1 FROM spend WHERE day >= ? AND unpriced > 0{test} LIMIT 1"
    return bool(tx.execute(sql, (first_day, *values)))


def _day_after(tx: Transaction, day: int) -> int:
    return int(tx.execute("SELECT min(day) FROM spend WHERE day > ?", (day,))[0][0] or 0)


def _key(cursor: str, asked: Report) -> list[Any]:
    kinds = [int] * asked.dearest_first + [int if group == "day" else str for group in asked.by]
    with contextlib.suppress(ValueError, RecursionError):
        key = unpack(base64.urlsafe_b64decode(cursor))
        if isinstance(key, list) and [*map(type, key)] == kinds and all(map(_is_storable, key)):
            return key
    raise ConfigError("This is no cursor of this report. Give the `next` of the page before.")


def _is_storable(value: int | str) -> bool:
    return abs(value) < 2**63 if isinstance(value, int) else escape(unescape(value)) == value


def _row(row: dict[str, Any]) -> dict[str, Any]:
    row = {
        name: int(value) if name in COUNTS or name == "day" else unescape(value) or None
        for name, value in row.items()
    }
    if "day" in row:
        row["day"] = datetime.fromtimestamp(row["day"] * _DAY, UTC).date().isoformat()
    counts = [row.pop(name) for name in COUNTS]
    return row | _tally(counts[len(_UNREPORTED) :]).to_json() | _bill(counts).to_json()


def _bill(counts: Sequence[int]) -> Bill:
    """From the values of COUNTS."""
    calls, unpriced, input, output, pico, *whole = counts
    unreported = [calls, unpriced, input, output, 0, pico]
    return Bill(_tally([one - part for one, part in zip(whole, unreported, strict=True)]), _tally(unreported))


def _tally(counts: Sequence[int]) -> Tally:
    return Tally._make([*counts[:-1], from_pico(counts[-1])])


def _payer(run: RunRef) -> tuple[str, str, str]:
    """A sub-agent spends its root's money."""
    who = run.top.identity
    return escape(who.tenant), escape(who.user or ""), who.agent


def to_pico(usd: Decimal) -> int:
    return min(_MOST, math.ceil(usd * _PICO))


def from_pico(pico: int) -> Decimal:
    return Decimal(pico) / _PICO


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
    days, (test, values) = scope.days, _matching(scope[1:])
    test, times = (f"{test} AND {_ORPHANED}", [tx.now()] * 2) if orphaned else (test, [])
    # Listed, and not as a range, so that the index leads to one payer's rows.
    sql = f"SELECT coalesce(sum(pico), 0) FROM {table} WHERE day IN ({marks(days)}){test}"
    return sql, (*days, *values, *times)


def _matching(scope: Sequence[str]) -> tuple[str, list[str]]:
    named = {column: name for column, name in zip(_OWNER, scope, strict=True) if name}
    return "".join(f" AND {column} = ?" for column in named), list(named.values())
