"""How long a tenant's runs and memories are kept."""

import re
from collections.abc import Mapping
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator

from rondel.common.declare import checked_as, written

_DAY = 86_400
# No "m", which is minutes to some and months to others.
_UNITS = {
    name: seconds
    for seconds, names in {
        1: "s second seconds",
        60: "min minute minutes",
        3_600: "h hour hours",
        _DAY: "d day days",
        7 * _DAY: "w week weeks",
        365 * _DAY: "y year years",
    }.items()
    for name in names.split()
}
_PERIOD = re.compile(r"\s*([0-9]{1,9})\s*([a-z]+)\s*")


def _seconds(period: object) -> int:
    found = _PERIOD.fullmatch(period.lower()) if isinstance(period, str) else None
    if not found or found[2] not in _UNITS or not int(found[1]):
        raise ValueError(
            f'must be a period such as "90d", not {period!r}. Give a whole number above 0 '
            "and one of s, min, h, d, w and y, or leave it out to keep everything."
        )
    return int(found[1]) * _UNITS[found[2]]


class Retention(NamedTuple):
    """In seconds. None is for ever."""

    runs: int | None = None
    memory: int | None = None


_Periods = checked_as(Mapping[Literal["runs", "memory"], Annotated[str, written(str, _seconds)]])
Periods = Annotated[Mapping[str, str], _Periods, AfterValidator(lambda periods: Retention(**periods))]
