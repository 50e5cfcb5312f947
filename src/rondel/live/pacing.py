"""For work that is called for more often than it needs doing."""

import asyncio
from collections.abc import Callable

SWEEP_SECONDS = 1.0


class Sweep:
    """Calls back at once after a quiet spell, and otherwise once at the end of the interval."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._timer: asyncio.TimerHandle | None = None
        self._asked = False

    def ask(self) -> None:
        self._asked = True
        if self._timer is None:
            self._run()

    def cancel(self) -> None:
        self._asked = False
        if self._timer:
            self._timer.cancel()

    def _run(self) -> None:
        self._timer = None
        if self._asked:
            self._asked = False
            self._timer = asyncio.get_running_loop().call_later(SWEEP_SECONDS, self._run)
            self._callback()
