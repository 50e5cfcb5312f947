"""Has Python's cycle collector run less often while many runs are in flight.

It runs each time a few hundred more objects are alive, and one run holds about that many. They are in no
cycle, so in a busy process it would take a quarter of the CPU to find nothing.
"""

import gc
import threading

MANY_RUNS = 16
# The older generations' turns come sooner, so that no more garbage gathers in them than by default.
_WHILE_BUSY = (10_000, 2, 2)


class _RunsInFlight:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # A collection may close an abandoned run while this is held.
        self._count = 0
        self._usual: tuple[int, int, int] | None = None  # The process's own thresholds, while ours hold.

    def __enter__(self) -> None:
        with self._lock:
            self._count += 1
            # A threshold of 0 has turned the collector off.
            if self._count == MANY_RUNS and 0 < (usual := gc.get_threshold())[0] < _WHILE_BUSY[0]:
                self._usual = usual
                gc.set_threshold(*_WHILE_BUSY)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._count -= 1
            if not self._count and self._usual:
                if gc.get_threshold()[0] == _WHILE_BUSY[0]:  # Or else the application has set its own.
                    gc.set_threshold(*self._usual)
                self._usual = None


run_in_flight = _RunsInFlight()
