"""What processes tell each other, and what carries it."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

Note = Sequence[Any]  # JSON: what kind it is, and then what it says.


class Carrier(Protocol):
    def send(self, by_channel: Mapping[str, list[Note]]) -> None: ...

    async def aclose(self) -> None: ...


def notes_in(payload: bytes) -> list[Note]:
    try:
        notes = json.loads(payload)
    except (ValueError, RecursionError):  # Another program has used the channel.
        return []
    return notes if isinstance(notes, list) else []
