"""Times as people type them."""

import re
from datetime import UTC, datetime, time, timedelta, tzinfo

from rondel.common.errors import ConfigError

EXAMPLES = "24h, 7d, today, yesterday, 2026-03-01 or 2026-03-01T09:30Z"

_DAYS_BACK = {"today": 0, "yesterday": 1}
_UNITS = {
    spelling: unit
    for unit in ("seconds", "minutes", "hours", "days", "weeks")
    for spelling in (unit, unit[:-1], unit[0], unit[:3])
}
_SPAN = re.compile(r"(\d{1,9}(?:\.\d+)?) *([a-z]+)(?: +ago)?", re.ASCII)


def parse(what: str, given: datetime | timedelta | str | None, zone: tzinfo | None = UTC) -> datetime | None:
    """A span counts back from now, and a day stands for its start. A `zone` of None is the machine's."""
    try:
        moment = _read(given, zone) if isinstance(given, str) else given
        if isinstance(moment, timedelta):
            return datetime.now(UTC) - abs(moment)
        if moment is None or moment.tzinfo:
            return moment
        return moment.replace(tzinfo=zone) if zone else moment.astimezone()
    except (ValueError, OverflowError, AttributeError):
        raise ConfigError(f"{what} must be like {EXAMPLES}, not {str(given)[:100]!r}.") from None


def _read(text: str, zone: tzinfo | None) -> datetime | timedelta:
    said = text.strip().lower()
    if said == "now":
        return timedelta()
    if said in _DAYS_BACK:
        return datetime.combine(datetime.now(zone).date() - timedelta(days=_DAYS_BACK[said]), time())
    if (span := _SPAN.fullmatch(said)) and span[2] in _UNITS:
        return timedelta(**{_UNITS[span[2]]: float(span[1])})
    return datetime.fromisoformat(said.upper())
