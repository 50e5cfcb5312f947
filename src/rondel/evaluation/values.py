"""Values as an eval file gives them. A cell, or a word of YAML, may be text where a number was meant."""

import contextlib
import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from typing import Any

from rondel.common import checks, jsontext
from rondel.common.errors import ConfigError
from rondel.common.jsontext import as_text
from rondel.core.costs.money import Dollars

_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SHOWN_CHARS = 300
_dollars: checks.Check[Decimal] = checks.checker(Dollars)
_DECIMAL_COMMA = re.compile(r"0,\d+|\d+,\d\d?")  # Not 1,000, which may be a thousand.


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{place}: {error}") from None


def text(name: str, value: object) -> str:
    if isinstance(value, dict | list):
        raise ConfigError(f"{name} must be text. Put quotes round text that holds a colon or starts with [.")
    if value is None or not (written := as_text(value)).strip():
        raise ConfigError(f"{name} is missing or empty.")
    return written


def several(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def texts(name: str, value: object) -> list[str]:
    return [text(name, one) for one in several(value)]


def whole(name: str, value: object, *, zero: bool = False) -> int:
    number = _number(value)
    is_whole = number is not None and number.adjusted() < 20 and number == int(number)
    return (checks.count if zero else checks.whole)(name, int(number or 0) if is_whole else value)


def dollars(name: str, value: object) -> Decimal:
    if isinstance(value, str):
        amount = value.removeprefix("$")
        value = amount.replace(",", ".") if _DECIMAL_COMMA.fullmatch(amount) else amount
    return _dollars(name, value)


def flag(name: str, value: object) -> bool:
    return checks.flag(name, _FLAGS.get(str(value).lower(), value))


def shown(value: object) -> str:
    written = jsontext.dumps(value)
    return written if len(written) <= _SHOWN_CHARS else f"{written[:_SHOWN_CHARS]}…"


def fits(wanted: Any, found: Any, *, exactly: bool = False) -> bool:
    """A table may hold more keys than are wanted, unless `exactly`. 80 fits 80.0 and "80"."""
    if isinstance(wanted, dict):
        if not isinstance(found, dict) or (exactly and len(found) != len(wanted)):
            return False
        return all(key in found and fits(one, found[key], exactly=exactly) for key, one in wanted.items())
    if isinstance(wanted, list):
        if not isinstance(found, list) or len(found) != len(wanted):
            return False
        return all(fits(*pair, exactly=exactly) for pair in zip(wanted, found, strict=True))
    if isinstance(wanted, str) and isinstance(found, str):
        return wanted == found
    if (number := _number(wanted)) is not None and not isinstance(found, str):
        return number == _number(found)
    return as_text(wanted).lower() == as_text(found).lower()


def _number(value: object) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None
