"""What a model was shown, rebuilt by the code that built it. It is unguarded, so it is for admins only."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, cast

from rondel.common.errors import NotFound
from rondel.core.files import File
from rondel.core.journal import Entry
from rondel.core.messages import Message, Preamble, Said, without_images
from rondel.core.state import RunState
from rondel.models.endpoint import Endpoint
from rondel.ring.context import Context
from rondel.store.database import Database
from rondel.store.journals import journal
from rondel.store.journals.journal import RunRef
from rondel.turn import session
from rondel.turn.session import History

Json = dict[str, Any]


class _Recorder:
    """Stands where an endpoint and its draft would, and keeps the messages as they are."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.messages: list[Message] = []

    def draft(self, pin: Preamble, *, sees: bool) -> "_Recorder":
        self.sees = sees
        return self

    def extend(self, messages: Iterable[Message]) -> None:
        self.messages += messages if self.sees else map(without_images, messages)


async def prompt(db: Database, run: RunRef, seq: int) -> Json:
    """The request of the `model.requested` entry at `seq`, in a form that belongs to no provider."""
    entries = await db.read(journal.read, run)
    return await _rebuilt(db, run, entries, seq)


async def prompts(db: Database, run: RunRef) -> list[Json]:
    """Every request of the ring, in order."""
    entries = await db.read(journal.read, run)
    return [await _rebuilt(db, run, entries, one.seq) for one in entries if one.type == "model.requested"]


async def _rebuilt(db: Database, run: RunRef, entries: Sequence[Entry], seq: int) -> Json:
    before = [entry for entry in entries if entry.seq <= seq]
    if not before or (before[-1].seq, before[-1].type) != (seq, "model.requested"):
        raise NotFound(f"The run {run.identity.id} has no model request at {seq}.")
    state = await asyncio.to_thread(RunState.fold, run.identity, before)
    assert state.pin is not None
    pin = await db.read(journal.read_preamble, run, state.pin)
    earlier = await session.load(db, run, state, state.turns)
    return await asyncio.to_thread(_request, pin, state, earlier, before[-1])


def _request(pin: Preamble, state: RunState, earlier: History, request: Entry) -> Json:
    recorder, asked = _Recorder(), request.data
    Context(pin, state, earlier).draft(asked.get("place", 0), cast(Endpoint, recorder))
    gone = len(earlier.turns) < len(state.turns) or bool(state.summary and not earlier.summary)
    return {
        "seq": request.seq,
        "model": asked["model"],
        "max_output_tokens": asked["tokens"][1],
        "tools_off": asked.get("tools_off", False),
        # False where text has been erased since, so that this is no longer all that was sent.
        "exact": not gone and all(turn.input is not None for turn in (state, *earlier.turns.values())),
        **pin.to_json(),
        "messages": [one for message in recorder.messages for one in _messages(message)],
    }


def _messages(message: Message) -> Iterator[Json]:
    if isinstance(message, Said):
        yield {"role": "user", "text": message.text, **_images(message.images)}
        return
    reply = message.reply
    calls = [{"tool": call.name, "arguments": call.arguments} for call in reply.calls]
    unusual = {"calls": calls, "reasoning": reply.has_reasoning}
    yield {"role": "assistant", "text": reply.text, **{name: one for name, one in unusual.items() if one}}
    for call, result in zip(reply.calls, message.results, strict=True):
        yield {"role": "tool", "tool": call.name, "text": result.text, **_images(result.images)}


def _images(images: Sequence[File]) -> Json:
    return {"images": [f"{one.media_type}, {len(one.data):,} bytes" for one in images]} if images else {}
