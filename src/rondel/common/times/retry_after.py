"""How long an HTTP response asks its client to wait."""

import math
import time
from collections.abc import Mapping
from datetime import UTC
from email.utils import parsedate_to_datetime

from rondel.common.errors import RondelError


class NotBefore(RondelError):
    """A job that fails with this is not tried again for at least `seconds`."""

    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


def retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. None if no header gives a time that can be read."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        if not (value := headers.get(name)):
            continue
        try:
            wait = float(value) / per_second
        except ValueError:
            try:
                date = parsedate_to_datetime(value)
                wait = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
            except (ValueError, OverflowError):
                continue
        if math.isfinite(wait):
            return max(0, wait)
    return None
