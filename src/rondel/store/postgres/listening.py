"""Hears of what other processes do: by LISTEN, or by polling behind a pooler that would lose it.

PostgreSQL lets any role listen on any channel that it can name. So the name of each of Rondel's starts with a
random word, which is kept in the table `channel` and is in no statement's text.
"""

import contextlib
import json
import logging
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import psycopg

from rondel.common.errors import StoreError
from rondel.common.ids import new_id
from rondel.store.postgres import plain
from rondel.store.postgres.connection import Connector

log = logging.getLogger("rondel")

_QUIET_SECONDS = 5
_POLL_SECONDS = 0.1
_RECONNECT_SECONDS = 0.25
_CLOSING_SECONDS = 0.5
_ECHO_SECONDS = 2
_TURNS = (0, 0, 1, 1, 0, 1, 0, 0, 0, 1, 1, 1, 0, 1)  # Uneven, so that no rotation of servers matches them.

_LISTEN = (
    "DO $$ DECLARE one text; BEGIN FOR one IN SELECT name || suffix FROM {table}, unnest(ARRAY[{suffixes}]) "
    "AS suffix LOOP EXECUTE format('LISTEN %I', one); END LOOP; END $$"
)
_PING = 'SELECT NOT EXISTS (SELECT 1 FROM "{}".dispatch)'
_SEND = "SELECT count(pg_notify(name || (x ->> 0), x ->> 1)) FROM {table}, json_array_elements($1) x"


class Listener:
    """A thread and its connection. Payloads arrive in order, or are lost with the connection.

    A channel is given by what follows the random word. The `_on_` methods are called from the thread.
    """

    def __init__(self, server: Connector, channels: Sequence[str]) -> None:
        self._server = server
        self._table = f'"{server.url.schema}".channel'
        self._channels = channels
        self._outgoing: deque[Iterable[tuple[str, str]]] = deque()
        self._joined = False
        self._tried = threading.Event()
        self._stopped = threading.Event()
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._thread = threading.Thread(target=self._serve, name="rondel-listener", daemon=True)
        self._thread.start()

    def _on_joined(self) -> None:
        """It listens from now on, and may have missed something before."""

    def _on_payloads(self, payloads: list[bytes]) -> None:
        """From any of its channels."""

    def _on_quiet(self) -> None:
        """Nothing has arrived for a while."""

    def _on_commit(self) -> None:
        """It cannot listen, and has seen that someone committed something."""

    def _post(self, payloads: Iterable[tuple[str, str]]) -> None:
        """Each with its channel. They are dropped unless it is listening."""
        if self._joined:
            self._outgoing.append(payloads)
            with contextlib.suppress(OSError):  # It is ringing already.
                self._bell.send(b"!")

    def close(self) -> None:
        """Blocks, briefly, to send what is left."""
        self._stopped.set()
        self._bell.close()
        self._thread.join(_CLOSING_SECONDS)

    def _serve(self) -> None:
        with self._alarm:
            while not self._stopped.is_set():
                # A transaction reports a server that is down to someone who can act on it.
                with (
                    contextlib.suppress(StoreError, psycopg.Error),
                    contextlib.closing(self._server.open()) as connection,
                ):
                    (self._carry if self._listen(connection) else self._poll)(connection)
                self._joined = False
                self._outgoing.clear()
                self._tried.set()
                self._stopped.wait(_RECONNECT_SECONDS)

    def _listen(self, connection: psycopg.Connection[Any]) -> bool:
        try:
            if plain.is_pooled(connection) and not self._keeps_its_session(connection):
                return False
        except plain.NoAnswer:  # The pool may have no second connection to spare.
            return False
        self._listen_on(connection, self._channels)
        return True

    def _listen_on(self, connection: psycopg.Connection[Any], channels: Sequence[str]) -> None:
        suffixes = ", ".join(f"'{channel}'" for channel in channels)
        plain.ask(connection, _LISTEN.format(table=self._table, suffixes=suffixes))

    def _keeps_its_session(self, connection: psycopg.Connection[Any]) -> bool:
        """LISTEN is not simply tried, because it would stay on a connection that others are given."""
        with contextlib.closing(self._server.open()) as other:
            seen = {(turn, plain.backend((connection, other)[turn])) for turn in _TURNS}
            if not len(seen) == len({backend for _, backend in seen}) == 2:
                return False
            # The two may have reached different poolers, each with one idle connection.
            echo = f".{new_id('e')[-12:]}"
            self._listen_on(connection, [echo])
            self._send(other, [(echo, "")])
        with plain.Selector() as selector:
            selector.register(connection.pgconn.socket, selectors.EVENT_READ)
            heard = bool(selector.select(_ECHO_SECONDS))
        plain.ask(connection, "UNLISTEN *")
        return bool(list(iter(connection.pgconn.notifies, None))) and heard

    def _send(self, connection: psycopg.Connection[Any], payloads: list[tuple[str, str]]) -> None:
        plain.ask(connection, _SEND.format(table=self._table), json.dumps(payloads))

    def _carry(self, connection: psycopg.Connection[Any]) -> None:
        libpq, joined_at, pings = connection.pgconn, time.monotonic(), True
        with selectors.DefaultSelector() as selector:
            for source in (libpq.socket, self._alarm):
                selector.register(source, selectors.EVENT_READ)
            self._joined = True
            self._on_joined()
            self._tried.set()
            while joined_at > self._server.watchdog.found_at:
                stopped = self._stopped.is_set()
                batches = [self._outgoing.popleft() for _ in range(len(self._outgoing))]
                if payloads := [payload for batch in batches for payload in batch]:
                    self._send(connection, payloads)
                if stopped:
                    return
                if heard := [one.extra for one in iter(libpq.notifies, None)]:
                    self._on_payloads(heard)
                if not (events := selector.select(_QUIET_SECONDS)):
                    self._on_quiet()
                    # A silent connection is quiet too. Under Temporal no work hangs on this one, and an idle
                    # process sends no query. TCP's keepalives, or the next note that is sent, find it out.
                    if pings:
                        pings = plain.ask(connection, _PING.format(self._server.url.schema)) == ["t"]
                for ready, _ in events:
                    if ready.fileobj is self._alarm:
                        self._alarm.recv(4096)
                    else:
                        libpq.consume_input()

    def _poll(self, connection: psycopg.Connection[Any]) -> None:
        log.info("%s is behind a pooler that cannot LISTEN, so it is polled.", self._server.url.shown)
        self._tried.set()
        last = None
        while not self._stopped.wait(_POLL_SECONDS):
            # The snapshot is another one after any commit, and reading it touches no table.
            if last != (last := plain.ask(connection, "SELECT pg_current_snapshot()")):
                self._on_commit()


class ChangeListener(Listener):
    """Calls `on_change` when another process has written, and whenever news of that may have been lost."""

    def __init__(self, server: Connector, on_change: Callable[[], None]) -> None:
        self._on_change = on_change
        super().__init__(server, [""])
        self._tried.wait()

    def _on_joined(self) -> None:
        if self._tried.is_set():
            self._on_change()

    def _on_payloads(self, payloads: list[bytes]) -> None:
        if b"inbox" in payloads:  # Under Temporal, the program that wrote the row has handed nothing over.
            self._server.on_owed([])
        if set(payloads) - {self._server.id.encode()}:
            self._on_change()

    def _on_quiet(self) -> None:
        self._on_change()  # A process may die between its commit and its NOTIFY.

    def _on_commit(self) -> None:
        self._on_change()
