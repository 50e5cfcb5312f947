"""Token counts and what they cost. Money is always a Decimal."""

from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

from rondel.common import checks

Dollars = Decimal | int | float | str

_MILLION = Decimal(1_000_000)
# What Anthropic and OpenAI add for writing to their caches.
_CACHE_WRITE_MARKUP = Decimal("1.25")


class Tokens(NamedTuple):
    """`input` includes the cached tokens, and `cache_write` those that are kept for an hour."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0


@dataclass(frozen=True, init=False)
class Price:
    """Dollars per million tokens."""

    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write: Decimal

    def __init__(
        self,
        *,
        input: Dollars,
        output: Dollars,
        cache_read: Dollars | None = None,
        cache_write: Dollars | None = None,
    ) -> None:
        plain = checks.dollars("price.input", input)
        rates = {
            "input": plain,
            "output": output,
            "cache_read": plain if cache_read is None else cache_read,
            "cache_write": plain * _CACHE_WRITE_MARKUP if cache_write is None else cache_write,
        }
        for name, rate in rates.items():
            object.__setattr__(self, name, checks.dollars(f"price.{name}", rate))


class Rates(NamedTuple):
    """Dollars per token, for one request."""

    input: Decimal
    output: Decimal
    cache_read: Decimal
    cache_write: Decimal
    cache_write_1h: Decimal

    @classmethod
    def per_million(cls, *rates: Decimal) -> "Rates":
        return cls(*(rate / _MILLION for rate in rates))

    def cost(self, tokens: Tokens) -> Decimal:
        return (
            max(0, tokens.input - tokens.cache_read - tokens.cache_write) * self.input
            + tokens.output * self.output
            + tokens.cache_read * self.cache_read
            + max(0, tokens.cache_write - tokens.cache_write_1h) * self.cache_write
            + tokens.cache_write_1h * self.cache_write_1h
        )


def usd_to_json(amount: Decimal | None) -> str | None:
    return None if amount is None else format(amount.normalize(), "f")


def usd_from_json(amount: str | None) -> Decimal | None:
    return None if amount is None else Decimal(amount)
