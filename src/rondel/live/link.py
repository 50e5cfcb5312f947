"""One PostgreSQL connection that carries short notes between processes, by LISTEN and NOTIFY."""

import asyncio
import json
from collections.abc import Callable, Iterator, Mapping, Sequence

from rondel.live.notes import Note, notes_in
from rondel.store.postgres.connection import Connector
from rondel.store.postgres.listening import Listener

_PAYLOAD_BYTES = 7_900  # PostgreSQL allows 8,000.
_dumps = json.JSONEncoder(separators=(",", ":")).encode


class Link(Listener):
    """Notes arrive in order, or are lost with the connection. `on_joined` follows any such loss.

    Where LISTEN cannot work no note travels, and `on_commit` says when to look at the tables instead.
    The callbacks are called from the link's own thread.
    """

    def __init__(
        self,
        db: str,
        channels: Sequence[str],
        on_joined: Callable[[], None],
        on_notes: Callable[[list[Note]], None],
        on_commit: Callable[[], None],
    ) -> None:
        self._tell_joined = on_joined
        self._tell_notes = on_notes
        self._tell_commit = on_commit
        super().__init__(Connector(db), channels)

    def send(self, by_channel: Mapping[str, list[Note]]) -> None:
        self._post(_payloads(by_channel))

    async def aclose(self) -> None:
        await asyncio.to_thread(self.close)

    def _on_joined(self) -> None:
        self._tell_joined()

    def _on_payloads(self, payloads: list[bytes]) -> None:
        self._tell_notes([note for payload in payloads for note in notes_in(payload)])

    def _on_commit(self) -> None:
        self._tell_commit()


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
