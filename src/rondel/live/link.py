"""One PostgreSQL connection that carries short notes between processes, by LISTEN and NOTIFY."""

import contextlib
import json
import selectors
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rondel.common.errors import StoreError
from rondel.store.postgres import connection as postgres

Note = Sequence[Any]  # JSON: what kind it is, and then what it says.

_PAYLOAD_BYTES = 7_900  # PostgreSQL allows 8,000.
_RECONNECT_SECONDS = 0.25
_CLOSING_SECONDS = 2
_SEND = b"SELECT count(pg_notify(current_schema() || (x ->> 0), x ->> 1)) FROM json_array_elements($1) x"
_dumps = json.JSONEncoder(separators=(",", ":")).encode


class Link:
    """Notes arrive in order, or are lost with the connection. `on_joined` follows any such loss.

    Both callbacks are called from the link's own thread.
    """

    def __init__(
        self,
        db: str,
        channels: Sequence[str],
        on_joined: Callable[[], None],
        on_notes: Callable[[list[Note]], None],
    ) -> None:
        self._server = postgres.Connector(db)
        self._channels = channels
        self._on_joined = on_joined
        self._on_notes = on_notes
        self._outgoing: deque[Mapping[str, list[Note]]] = deque()
        self._joined = False
        self._stopped = threading.Event()
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._thread = threading.Thread(target=self._serve, name="rondel-link", daemon=True)
        self._thread.start()

    def send(self, by_channel: Mapping[str, list[Note]]) -> None:
        if self._joined:
            self._outgoing.append(by_channel)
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
                with contextlib.suppress(StoreError, postgres.Error):
                    self._carry()
                self._joined = False
                self._outgoing.clear()
                self._stopped.wait(_RECONNECT_SECONDS)

    def _carry(self) -> None:
        with contextlib.closing(self._server.open()) as connection, selectors.DefaultSelector() as selector:
            libpq, schema = connection.pgconn, self._server.url.schema
            connection.execute(";".join(f'LISTEN "{schema}{name}"' for name in self._channels).encode())
            for source in (libpq.socket, self._alarm):
                selector.register(source, selectors.EVENT_READ)
            self._joined = True
            self._on_joined()
            while True:
                stopped = self._stopped.is_set()
                batches = [self._outgoing.popleft() for _ in range(len(self._outgoing))]
                if payloads := [payload for batch in batches for payload in _payloads(batch)]:
                    # Not through psycopg's cursor, which would keep the notes that arrive meanwhile.
                    sent = libpq.exec_params(_SEND, [_dumps(payloads).encode()])
                    if sent.error_message:
                        return
                if stopped:
                    return
                if notes := [note for one in iter(libpq.notifies, None) for note in _notes(one.extra)]:
                    self._on_notes(notes)
                for ready, _ in selector.select():
                    if ready.fileobj is self._alarm:
                        self._alarm.recv(4096)
                    else:
                        libpq.consume_input()


def _payloads(by_channel: Mapping[str, list[Note]]) -> Iterator[tuple[str, str]]:
    for channel, notes in by_channel.items():
        parts: list[str] = []
        size = 0
        for part in map(_dumps, notes):
            if parts and size + len(part) > _PAYLOAD_BYTES:
                yield channel, f"[{','.join(parts)}]"
                parts, size = [], 0
            parts.append(part)
            size += len(part) + 1
        yield channel, f"[{','.join(parts)}]"


def _notes(payload: bytes) -> list[Note]:
    try:
        notes = json.loads(payload)
    except (ValueError, RecursionError):  # Another program has used the channel.
        return []
    return notes if isinstance(notes, list) else []
