"""How a moment is written, and read back."""

from datetime import UTC, datetime


def iso(moment: datetime | float) -> str:
    if not isinstance(moment, datetime):
        moment = datetime.fromtimestamp(moment, UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def bound(moment: datetime | None) -> float | None:
    """For a filter on stored times, which may be shown up to half a microsecond late. No zone means UTC."""
    return None if moment is None else moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - 1e-6
