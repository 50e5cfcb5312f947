"""Lets a test pass time without sleeping, so that a deadline comes at a chosen step on any machine."""

import asyncio
import time

LONG_LEASE = 86_400  # For a runtime whose leases must outlast the time that is skipped.


def skip(monkeypatch, seconds):
    """Moves the wall clock and the event loop's timers ahead, until the test ends."""
    loop, wall = asyncio.get_running_loop(), time.time
    timers = loop.time
    monkeypatch.setattr(time, "time", lambda: wall() + seconds)
    monkeypatch.setattr(loop, "time", lambda: timers() + seconds)
