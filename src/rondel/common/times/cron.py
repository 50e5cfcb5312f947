"""When a cron expression ticks. Instants are seconds since 1970, so that no comparison sees a wall clock."""

import itertools
import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta, timezone

from rondel.common.errors import ConfigError
from rondel.common.times import zones

_DAY = 86_400
_ALIASES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
# Each field's values and their names, from the weekday back to the second.
_FIELDS = ((range(7), _WEEKDAYS), (range(1, 13), _MONTHS), (range(1, 32), ()), (range(24), ()))
_SIXTY = (range(60), ())
_RANGE = re.compile(r"([A-Z]{3}|[0-9]{1,2})-([A-Z]{3}|[0-9]{1,2})(?:/([1-9][0-9]?))?")


class Schedule:
    def __init__(self, cron: str, zone: str) -> None:
        from cronsim import CronSim, CronSimError

        self.cron = " ".join(cron.split())
        self.zone = zones.checked("timezone", zone)
        self._expression = _unwrapped(_ALIASES.get(self.cron.lower(), self.cron))
        try:
            next(CronSim(self._expression, datetime.now()))
        except (CronSimError, StopIteration, ValueError, TypeError) as error:
            raise ConfigError(
                f"cron cannot be {cron!r}: {str(error).lower() or 'it never ticks'}. Give the minute, hour, "
                'day, month and weekday, such as "0 3 * * *" for 03:00 each day.'
            ) from None
        minute, hour = self._expression.split()[-5:-3]
        self._fixed_time = not minute.startswith("*") and not hour.startswith("*")

    def __str__(self) -> str:
        return f"{self.cron} {self.zone.key}"

    def local(self, instant: float) -> datetime:
        return datetime.fromtimestamp(instant, self.zone)

    def after(self, instant: float) -> Iterator[float]:
        """Strictly increasing, whatever the clocks do."""
        for tick in (self._by_wall_clock if self._fixed_time else self._by_elapsed_time)(int(instant)):
            if tick > instant:
                yield (instant := tick)

    def _by_wall_clock(self, start: int) -> Iterator[float]:
        """For a fixed time of day.

        When the clocks go back it ticks once, and a time that they skip ticks just after the gap.
        """
        from cronsim import CronSim

        for wall in CronSim(self._expression, self.local(start).replace(tzinfo=None)):
            while self.local(tick := wall.replace(tzinfo=self.zone).timestamp()).replace(tzinfo=None) != wall:
                wall = wall.replace(second=0) + timedelta(minutes=1)
            yield tick

    def _by_elapsed_time(self, start: int) -> Iterator[float]:
        """One offset at a time, because cronsim steps over ticks where the clocks move by half an hour."""
        from cronsim import CronSim

        offset = self._offset(start)
        while moment := next(CronSim(self._expression, datetime.fromtimestamp(start, offset)), None):
            tick = int(moment.timestamp())
            if (change := self._first_change(offset, start + 1, tick)) is None:
                yield float(start := tick)
            else:
                start, offset = change - 1, self._offset(change)

    def _offset(self, instant: int) -> timezone:
        return timezone(self.local(instant).utcoffset() or timedelta())

    def _first_change(self, offset: timezone, start: int, end: int) -> int | None:
        for day in range(start, end + 1, _DAY):
            seconds = range(day, min(day + _DAY, end + 1))
            if self._offset(seconds[-1]) != offset:
                return day + bisect_left(seconds, True, key=lambda second: self._offset(second) != offset)
        return None

    def last(self, most: int, since: float, until: float) -> list[float]:
        """The latest `most` ticks after `since`, oldest first.

        It looks back from `until`, so a long gap is cheap.
        """
        window = 60.0
        while True:
            start = max(since, until - window)
            ticks = deque(itertools.takewhile(lambda tick: tick <= until, self.after(start)), maxlen=most)
            if len(ticks) == most or start == since:
                return list(ticks)
            window *= 4


def _unwrapped(cron: str) -> str:
    """cronsim refuses a range that runs past its field's end, such as SAT-SUN, so its values are listed."""
    kinds = itertools.chain(_FIELDS, itertools.repeat(_SIXTY))
    fields = [
        ",".join(_listed(term, *kind) for term in field.split(","))
        for field, kind in zip(reversed(cron.upper().split()), kinds, strict=False)
    ]
    return " ".join(reversed(fields))


def _listed(term: str, values: range, names: tuple[str, ...]) -> str:
    if not (found := _RANGE.fullmatch(term)):
        return term
    numbers = dict(zip(names, values, strict=False))
    first, last = (int(end) if end.isdigit() else numbers.get(end, -1) for end in found.groups()[:2])
    if names is _WEEKDAYS and first == 7 != last:  # Sunday is both 0 and 7.
        return f"0-{found[2]}/{found[3] or 1}"
    if first not in values or last not in values or first <= last:
        return term
    wrapped = [*range(first, values.stop), *range(values.start, last + 1)]
    return ",".join(map(str, wrapped[:: int(found[3] or 1)]))
