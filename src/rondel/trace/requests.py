"""What a model was shown, rebuilt by the code that built it. It is unguarded, so it is for admins only."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from typing import cast

from rondel.common.errors import NotFound
from rondel.core.calls.messages import Message, Preamble, Said, without_images
from rondel.core.entries import Entry, Json, ModelRequested
from rondel.core.files import File
from rondel.core.history import History
from rondel.core.state import RunState
from rondel.models.endpoint import Endpoint
from rondel.ring.context import Context
from rondel.store.database import Database
from rondel.store.journals import journal
from rondel.store.journals.journal import RunRef
from rondel.store.journals.threads import history


class _Recorder:
    """Stands where an endpoint and its draft would, and keeps the messages as they are."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self.messages: list[Message] = []

    def draft(self, preamble: Preamble, *, sees: bool) -> "_Recorder":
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
    return [await _rebuilt(db, run, entries, one.seq) for one in entries if isinstance(one, ModelRequested)]


async def _rebuilt(db: Database, run: RunRef, entries: Sequence[Entry], seq: int) -> Json:
    state = await asyncio.to_thread(RunState.fold, run.identity, [one for one in entries if one.seq <= seq])
    if not state.request or state.request.seq != seq:
        raise NotFound(f"The run {run.identity.id} has no model request at {seq}.")
    earlier = await db.read(history.read, run, state, state.shown.turns)
    return await asyncio.to_thread(_request, state, earlier, state.request)


def _request(state: RunState, earlier: History, request: ModelRequested) -> Json:
    recorder, context = _Recorder(), Context(state, earlier)
    context.draft(request.place, cast(Endpoint, recorder))
    gone = len(earlier.turns) < len(state.shown.turns) or bool(state.shown.summary and not earlier.summary)
    return {
        "seq": request.seq,
        "model": request.model,
        "max_output_tokens": request.tokens.output,
        "tools_off": request.tools_off,
        # False where text has been erased since, so that this is no longer all that was sent.
        "exact": not gone and all(turn.input is not None for turn in (state, *earlier.turns.values())),
        **context.preamble.to_json(),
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
