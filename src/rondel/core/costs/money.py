"""Token counts and what they cost. Money is always a Decimal."""

from dataclasses import field
from decimal import Decimal
from typing import Annotated, NamedTuple

from pydantic_core import core_schema

from rondel.common.checks import LARGEST, must_be
from rondel.common.declare import Kept, check_fields, frozen_settings, setting

_DECIMAL = core_schema.decimal_schema(strict=False, ge=Decimal(0), le=Decimal(LARGEST))
# A float goes through its text, so that 0.1 is exactly ten cents.
_AMOUNT = core_schema.no_info_before_validator_function(str, _DECIMAL)
Dollars = Annotated[Decimal | int | float | str, must_be("an amount of dollars such as 0.50", _AMOUNT)]
Limit = Kept[Decimal | None, Dollars | None]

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


@frozen_settings
class Price:
    """Dollars per million tokens."""

    input: Kept[Decimal, Dollars] = field()
    output: Kept[Decimal, Dollars] = field()
    cache_read: Kept[Decimal, Dollars | None] = setting(None, "For cached input. By default, as input.")
    cache_write: Kept[Decimal, Dollars | None] = setting(None, "For caching input. By default, 25% more.")

    def __post_init__(self) -> None:
        check_fields(self, "price.{}")
        usual = {"cache_read": self.input, "cache_write": self.input * _CACHE_WRITE_MARKUP}
        vars(self).update({name: rate for name, rate in usual.items() if vars(self)[name] is None})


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
