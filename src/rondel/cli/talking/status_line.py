"""Shows a person at a terminal what a silent run is waiting for, and for how long."""

import asyncio
import logging
import sys
import time
from typing import Self

from rondel.cli.terminal import Terminal
from rondel.core.run import Event

_QUIET_SECONDS = 2  # A shorter wait needs no explaining.
_PLAIN_SECONDS = 5
_progress = logging.getLogger("rondel.progress")


class StatusLine(logging.Handler):
    """It is a handler because the local model logs how much of its prompt it has read."""

    def __init__(self, terminal: Terminal, *, shown: bool = True) -> None:
        super().__init__()
        self._terminal, self._shown = terminal, shown
        self._timer: asyncio.TimerHandle | None = None
        self._what, self._since = "", 0.0

    def __enter__(self) -> Self:
        _progress.handlers, _progress.propagate = [self], False
        _progress.setLevel(logging.DEBUG)
        return self

    def __exit__(self, *_: object) -> None:
        _progress.setLevel(logging.INFO)
        _progress.handlers, _progress.propagate = [], True
        self._stop()

    def event(self, event: Event) -> None:
        if event.type == "model.requested":
            self.wait_for("Waiting for the model")
        else:
            self._stop()

    def emit(self, record: logging.LogRecord) -> None:
        if self._timer is None:
            self.wait_for("")
        self._what = record.getMessage()
        # A file or a pipe has no status line, so it gets a plain one now and then.
        if not sys.stderr.isatty() and time.monotonic() - self._since >= _PLAIN_SECONDS:
            self._since = time.monotonic()
            self._terminal.note(f"  {self._what}")

    def wait_for(self, what: str) -> None:
        self._stop()
        self._what, self._since = what, time.monotonic()
        if self._shown:
            self._timer = asyncio.get_running_loop().call_later(_QUIET_SECONDS, self._draw)

    def _draw(self) -> None:
        self._terminal.status(f"  {self._what} · {time.monotonic() - self._since:.0f} s")
        self._timer = asyncio.get_running_loop().call_later(1, self._draw)

    def _stop(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._terminal.status("")
