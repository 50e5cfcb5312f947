"""Logs as one JSON object a line, without secrets and without anything that a person or a model said."""

import contextlib
import json
import logging
import os
import queue
import threading
import traceback
from collections.abc import Iterator
from typing import Any

from rondel.common.clock import iso
from rondel.common.secrets import Secrets

log = logging.getLogger("rondel.http")

_STDERR = 2
_WAITING_LINES = 10_000
_FLUSH_SECONDS = 2


@contextlib.contextmanager
def structured(secrets: Secrets) -> Iterator[None]:
    """Sends the log of the whole process to standard error. Libraries are heard from warnings up."""
    root, ours = logging.getLogger(), logging.getLogger("rondel")
    before = root.handlers, ours.handlers, ours.propagate, ours.level
    lines = _Lines(secrets)
    root.handlers, ours.handlers, ours.propagate = [lines], [], True
    ours.setLevel(min(ours.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        root.handlers, ours.handlers, ours.propagate, level = before
        ours.setLevel(level)
        lines.finish()


def fault(error: BaseException) -> dict[str, Any]:
    """An error's type and stack, for the log. Its message is left out, since it may quote a request."""
    frames = traceback.extract_tb(error.__traceback__)
    return {"error": type(error).__name__, "stack": [f"{f.filename}:{f.lineno} {f.name}" for f in frames]}


class _Lines(logging.Handler):
    """Writes from a thread, so that a reader that has stopped costs lines and never stops the service."""

    def __init__(self, secrets: Secrets) -> None:
        super().__init__()
        self._secrets = secrets
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="rondel-log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._waiting.qsize() >= _WAITING_LINES:
            self._dropped += 1
            return
        try:
            message = record.getMessage()
        except (TypeError, ValueError):  # Someone's format string does not fit its arguments.
            message = str(record.msg)
        line = {
            "at": iso(record.created),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": message,
            **getattr(record, "fields", {}),
            **(fault(record.exc_info[1]) if record.exc_info and record.exc_info[1] else {}),
            **({"lines_dropped": self._dropped} if self._dropped else {}),
        }
        self._dropped = 0
        self._waiting.put(f"{self._secrets.redact(json.dumps(line, default=str))}\n".encode())

    def _write(self) -> None:
        while line := self._waiting.get():
            with contextlib.suppress(OSError):
                while line:
                    line = line[os.write(_STDERR, line) :]

    def finish(self) -> None:
        self._waiting.put(b"")
        self._writer.join(_FLUSH_SECONDS)
