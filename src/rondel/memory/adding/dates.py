"""A file's column of dates, however they were spelled. What could mean two days is refused."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, timezone, tzinfo

from rondel.common.errors import ConfigError
from rondel.memory.items import moment

ORDERS = ("dmy", "mdy")

_NUMERIC = re.compile(r"(?<![\d/.:-])(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d:])")
_UNIX = re.compile(r"\d{9,10}(\.\d+)?|(\d{12,13})")
_SPREADSHEET = re.compile(r"[2-7]\d{4}([.,]\d+)?")
_SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
# dateutil reads UTC+2 as POSIX does, as two hours behind.
_ZONE_BEFORE_OFFSET = re.compile(r"(?:UTC|GMT)(?=[+-]\d)")
_LONGEST = 100


def order_of(values: Sequence[str]) -> str | None:
    """The order that the column itself shows, as 25/03/2026 does."""
    found = [match for value in values if (match := _NUMERIC.search(value[:_LONGEST]))]
    shown = {order for match in found for order, day in (("dmy", 1), ("mdy", 3)) if int(match[day]) > 12}
    return shown.pop() if len(shown) == 1 else None


def read(label: str, value: str, order: str | None) -> datetime:
    try:
        if len(value) > _LONGEST:
            raise ValueError
        if unix := _UNIX.fullmatch(value):
            return moment(float(value) / (1000 if unix[2] else 1))
        if _SPREADSHEET.fullmatch(value):
            return _SPREADSHEET_EPOCH + timedelta(seconds=round(float(value.replace(",", ".")) * 86_400))
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            return _spelled(_NUMERIC.sub(lambda found: _year_first(label, found, order), value, count=1))
    except (ValueError, ArithmeticError):
        raise ConfigError(
            f"{label}: {value[:60]!r} is not a whole date, or names its time zone in letters. "
            "Write it like 2026-03-09 or 2026-03-09T14:30:00+01:00."
        ) from None


def _year_first(label: str, found: re.Match[str], order: str | None) -> str:
    first, second = int(found[1]), int(found[3])
    # Dates with dots are written day first wherever they are used.
    order = order or order_of([found[0]]) or ("dmy" if first == second or found[2] == "." else None)
    if order is None and max(first, second) <= 12:
        raise ConfigError(
            f"{label}: {found[0]!r} could have the day or the month first. "
            "Say which with --date-order dmy or mdy, or write dates like 2026-03-09."
        )
    if len(found[4]) == 2 and found[2] == "-":
        raise ValueError  # The year could be at either end.
    year = int(found[4]) if len(found[4]) == 4 else datetime.strptime(found[4], "%y").year
    day, month = (first, second) if order == "dmy" else (second, first)
    return datetime(year, month, day).date().isoformat()


def _spelled(value: str) -> datetime:
    from dateutil import parser

    value = _ZONE_BEFORE_OFFSET.sub("", value)
    one, other = (
        parser.parse(value, default=default, yearfirst=value[:4].isdigit(), tzinfos=_zone)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if one != other:
        raise ValueError  # A part was missing, and came from the default.
    return one


def _zone(name: str | None, offset: int | None) -> tzinfo | None:
    if name and offset is None:
        raise ValueError  # CST and IST each name several zones.
    return None if offset is None else timezone(timedelta(seconds=offset))
