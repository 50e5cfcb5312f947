"""Tells a slow statement from a connection that has gone silent, by asking the server on a new one.

TCP cannot tell them apart: after a failover, a proxy goes on acknowledging bytes that reach no server.
"""

import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any

import psycopg

from rondel.common.errors import StoreError
from rondel.store.patience import Patience
from rondel.store.postgres.plain import NoAnswer, ask

log = logging.getLogger("rondel")

QUIET_SECONDS = 2.0  # After this long with no answer, the server is asked.
UNEXPLAINED_SECONDS = 35.0  # If it cannot be asked. Longer than a statement may wait for a lock.
GLANCE_SECONDS = 0.25
_IN_FLIGHT_SECONDS = 1.0  # For an answer that was sent just before the server was asked.
_LONGEST_QUIET = 16
_ASKING_SECONDS = 2

_OURS = "FROM pg_stat_activity WHERE starts_with(query, $1) AND usename = session_user"
_WAITS_FOR = (
    "SELECT current_setting('track_activities'), "
    f"(SELECT coalesce(wait_event_type, 'CPU') {_OURS} AND state = 'active' LIMIT 1)"
)
# Its transaction would keep its locks until the server's own time-outs end it.
_END = f"SELECT pg_terminate_backend(pid) {_OURS} AND state <> 'idle'"


class Watchdog:
    """One for all of a process's connections to a database."""

    def __init__(self, open: Callable[..., psycopg.Connection[Any]], shown: str, patience: Patience) -> None:
        self.found_at = float("-inf")  # Connections that are older than this are likely silent too.
        self.gave_up = False  # The database is being closed, and was waited for in vain.
        self._open = open
        self._shown = shown
        self._patience = patience

    def wait(self, tag: str, ready: Callable[[float], object], silences: int) -> None:
        """Until `ready` says so, or else raises NoAnswer. `tag` starts each of the connection's statements.

        A slow network looks like silence, so each of the `silences` in a row doubles the time allowed.
        """
        since = asked_at = time.monotonic()
        quiet = min(QUIET_SECONDS * 2**silences, _LONGEST_QUIET)
        closing = False
        while not ready(GLANCE_SECONDS):
            if self.gave_up:
                raise NoAnswer("it does not answer")
            if time.monotonic() - asked_at < quiet and closing == self._patience.ended:
                continue
            closing = self._patience.ended
            if self._is_hopeless(tag, ready, since) and not ready(0):
                self.gave_up |= closing
                self._report(since)
                raise NoAnswer("it does not answer")
            asked_at, quiet = time.monotonic(), min(2 * quiet, _LONGEST_QUIET)

    def _is_hopeless(self, tag: str, ready: Callable[[float], object], since: float) -> bool:
        with (
            contextlib.suppress(StoreError, psycopg.Error),
            contextlib.closing(self._open(connect_timeout=_ASKING_SECONDS)) as other,
        ):
            tracked, waits_for = ask(other, _WAITS_FOR, tag, seconds=_ASKING_SECONDS)
            if waits_for == "Lock" and self._patience.ended:
                self.gave_up = True
                return True
            if tracked == "on":
                if waits_for not in ("", "Client") or ready(_IN_FLIGHT_SECONDS):
                    return False
                ask(other, _END, tag, seconds=_ASKING_SECONDS)
                self._report(since)
                return True
        return self._patience.ended or time.monotonic() - since >= UNEXPLAINED_SECONDS

    def _report(self, since: float) -> None:
        if self.found_at < since and not self.gave_up:
            log.warning("A connection to %s has stopped answering. New ones will be opened.", self._shown)
            self.found_at = time.monotonic()
