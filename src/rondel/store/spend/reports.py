"""Sums of what has been spent, by day, tenant, user or agent."""

import base64
import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from rondel.common.errors import ConfigError
from rondel.core.costs.bill import Bill, Tally
from rondel.store.spend.ledger import (
    COUNTS,
    DAY,
    MOST,
    UNREPORTED,
    from_pico,
    matching,
)
from rondel.store.transaction import Transaction, escape, marks, pack, unescape, unpack

GROUPS = ("day", "tenant", "user", "agent")
_SUMS = ", ".join(f"sum({count})" for count in COUNTS)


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
    test, values = matching([escape(name or "") for name in asked.owner])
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

    day = int(tx.now() // DAY) - asked.days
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
        (first_day, before_day or MOST),
    )
    return [Sum(unescape(tenant), agent, _bill([*map(int, counts)])) for tenant, agent, *counts in rows]


def any_unpriced(tx: Transaction, first_day: int, owner: Sequence[str | None]) -> bool:
    test, values = matching([escape(name or "") for name in owner])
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
        row["day"] = datetime.fromtimestamp(row["day"] * DAY, UTC).date().isoformat()
    counts = [row.pop(name) for name in COUNTS]
    return row | _tally(counts[len(UNREPORTED) :]).to_json() | _bill(counts).to_json()


def _bill(counts: Sequence[int]) -> Bill:
    """From the values of COUNTS."""
    calls, unpriced, input, output, pico, *whole = counts
    unreported = [calls, unpriced, input, output, 0, pico]
    return Bill(_tally([one - part for one, part in zip(whole, unreported, strict=True)]), _tally(unreported))


def _tally(counts: Sequence[int]) -> Tally:
    return Tally._make([*counts[:-1], from_pico(counts[-1])])
