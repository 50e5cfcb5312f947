"""How long a database that is being closed may still be waited for."""

import math
import time


class Patience:
    """It ends only waits for a lock or for a server that does not answer. Work that gets on is left alone."""

    def __init__(self) -> None:
        self._until = math.inf

    def end_in(self, seconds: float) -> None:
        self._until = min(self._until, time.monotonic() + seconds)

    @property
    def ended(self) -> bool:
        return time.monotonic() >= self._until
