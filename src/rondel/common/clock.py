"""How a moment is written and read back, and how to tell that a clock has been set."""

from collections.abc import Callable
from datetime import UTC, datetime

SMALLEST_STEP = 1.0  # Anything less may be drift, or a thread that was kept waiting between two readings.


class Steps:
    """Notices when the wall clock is set, by comparing it with a monotonic clock."""

    def __init__(self, now: float, steady: Callable[[], float]) -> None:
        self._steady = steady
        self._ahead = now - steady()

    def pending(self, now: float) -> float:
        """The seconds by which the clock, which now reads `now`, has jumped since the last `take`."""
        step = now - self._steady() - self._ahead
        return step if abs(step) > SMALLEST_STEP else 0

    def take(self, now: float) -> float:
        step = self.pending(now)
        self._ahead += step
        return step


def iso(moment: datetime | float) -> str:
    if not isinstance(moment, datetime):
        moment = datetime.fromtimestamp(moment, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def bound(moment: datetime | None) -> float | None:
    """A time as a bound for a filter on stored times. A time with no zone is in UTC.

    A stored time is rounded when it is shown, so the bound is a microsecond early to include the very row
    that showed it.
    """
    return None if moment is None else moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - 1e-6
