"""The threads in which many texts are embedded."""

import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

from rondel.models.local.cpus import usable_cores

_MOST_THREADS = 4


def background(threads: int) -> ThreadPoolExecutor:
    """Threads for imports. They give way to the turns that people are waiting for."""
    return ThreadPoolExecutor(threads, "rondel-embed", _lower_priority)


def count() -> int:
    return min(_MOST_THREADS, usable_cores() or os.cpu_count() or 1)


def _lower_priority() -> None:
    if sys.platform == "linux":  # Elsewhere `nice` applies to the whole process.
        with contextlib.suppress(OSError):
            os.nice(10)
