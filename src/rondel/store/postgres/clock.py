"""PostgreSQL's clock, which all of a fleet's processes share."""

import time

from rondel.store.transaction import Transaction

_ASK = "SELECT date_part('epoch', clock_timestamp())"
_TRUSTED_SECONDS = 60
_CHECKED_SECONDS = 1  # If the server's clock is set, all processes learn of it within this time.
_AGREED_SECONDS = 0.5


class Clock:
    """The server's clock, carried forward by this machine's. It may be a little behind, but never ahead."""

    def __init__(self) -> None:
        self._reading = 0.0, 0.0, float("-inf")
        self._checked_at = float("-inf")

    def now(self, tx: Transaction) -> float:
        ahead, wall_ahead, read_at = self._reading
        here = time.monotonic()
        # The two local clocks part when the machine has slept.
        if here - read_at < _TRUSTED_SECONDS and abs(time.time() - here - wall_ahead) < 1:
            if here - self._checked_at < _CHECKED_SECONDS:
                return here + ahead
            if abs(_ahead(tx) - ahead) < _AGREED_SECONDS:
                self._checked_at = here
                return time.monotonic() + ahead
        ahead = max(_ahead(tx) for _ in range(3))
        self._checked_at = here = time.monotonic()
        self._reading = ahead, time.time() - here, here
        return here + ahead


def _ahead(tx: Transaction) -> float:
    return float(tx.execute(_ASK)[0][0]) - time.monotonic()
