"""The table of what has been spent: a row of counts for each day and payer, in picodollars."""

import math
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from rondel.store.journals.journal import RunRef
from rondel.store.transaction import Transaction, escape, marks

DAY = 86_400
PICO = 10**12
MOST = 10**18  # So that one absurd count from a provider cannot overflow a column.
PARTS = 32
OWNER = ("tenant", '"user"', "agent")
TALLY = ("calls", "unpriced", "input_tokens", "output_tokens", "cached_tokens", "pico")
# The share of each that is a worst case. A worst case has no cached tokens.
UNREPORTED = tuple(f"unreported_{count}" for count in TALLY if count != "cached_tokens")
COUNTS = (*UNREPORTED, *TALLY)
KEY = f"day, {', '.join(OWNER)}"


def adding(counts: Sequence[str]) -> str:
    """SQL that adds to a row. Its values are those of KEY, the part, and these counts."""
    sums = ", ".join(f"{count} = spend.{count} + excluded.{count}" for count in counts)
    return (
        f"INSERT INTO spend ({KEY}, part, {', '.join(counts)}) VALUES (?, ?, ?, ?, ?, {marks(counts)}) "
        f"ON CONFLICT ({KEY}, part) DO UPDATE SET {sums}"
    )


_ADD_REPORTED, _ADD_UNREPORTED = adding(TALLY), adding(COUNTS)


def add_counts(tx: Transaction, row: Sequence[Any], counts: Sequence[int], *, reported: bool) -> None:
    """`row` is a key and a part, and `counts` are those of TALLY."""
    if reported:
        tx.execute(_ADD_REPORTED, (*row, *counts))
    else:
        tx.execute(_ADD_UNREPORTED, (*row, *counts[:4], counts[5], *counts))


def part_of(tx: Transaction, user: str, number: int) -> int:
    """Calls that have no user are spread over several rows, so that they do not settle one at a time."""
    return number % PARTS if tx.dialect == "postgres" and not user else 0


def payer_of(run: RunRef) -> tuple[str, str, str]:
    """A sub-agent spends its root's money."""
    who = run.top.identity
    return escape(who.tenant), escape(who.user or ""), who.agent


def to_pico(usd: Decimal) -> int:
    return min(MOST, math.ceil(usd * PICO))


def from_pico(pico: int) -> Decimal:
    return Decimal(pico) / PICO


def matching(scope: Sequence[str]) -> tuple[str, list[str]]:
    named = {column: name for column, name in zip(OWNER, scope, strict=True) if name}
    return "".join(f" AND {column} = ?" for column in named), list(named.values())
