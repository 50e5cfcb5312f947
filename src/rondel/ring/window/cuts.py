"""When a request is too large, and what is to leave it: the oldest turns, and then the oldest passes."""

from typing import NamedTuple

from rondel.core.state import RunState
from rondel.models.draft import Draft
from rondel.models.endpoint import Endpoint
from rondel.ring.context import Block, Context
from rondel.ring.window import notes

BYTES_PER_TOKEN, _SPARSEST = 3, 4.5
_FULL = 0.9
# Of the room that instructions, tools and the task leave: what a request keeps, with its notes. A small
# share makes the new prefix serve many passes before it must change again.
_KEPT = 0.4
# Each note's share of that same room. Skills and the person's words seldom need theirs.
_SUMMARY, _CALLS, _SKILLS, _SAID = 0.1, 0.15, 0.2, 0.3
_LEAST_GAIN = 0.1
_LEAST_NOTE, _MOST_SUMMARY, _MOST_CALLS = 300, 12_000, 30_000


class Cut(NamedTuple):
    blocks: list[Block]  # Those that leave.
    room: float  # The most bytes that the model takes.
    free: float  # How many of those bytes are for the conversation.
    was_refused: bool  # The provider refused the request, so `room` is only a guess.
    bytes_per_token: float

    @property
    def summary_bytes(self) -> int:
        return _share(self.free * _SUMMARY, _MOST_SUMMARY)

    @property
    def calls_bytes(self) -> int:
        return _share(self.free * _CALLS, _MOST_CALLS)

    @property
    def skills_bytes(self) -> int:
        return int(self.free * _SKILLS)

    @property
    def said_bytes(self) -> int:
        return max(_LEAST_NOTE, int(self.free * _SAID))


def _share(size: float, most: int) -> int:
    return max(_LEAST_NOTE, min(int(size), most))


def room_in(endpoint: Endpoint) -> int | None:
    """In tokens, for the input."""
    return max(endpoint.window - endpoint.least_output, endpoint.window // 4) if endpoint.window else None


def _tokens(state: RunState, draft: Draft, endpoint: Endpoint) -> int:
    """An estimate, from the model's last count where there is one."""
    if (anchor := state.anchor) and anchor.model == endpoint.name:
        return max(1, anchor.tokens + (draft.size - anchor.size) // BYTES_PER_TOKEN)
    return max(1, draft.size // BYTES_PER_TOKEN)


def when_full(
    state: RunState, context: Context, place: int, endpoint: Endpoint, *, overflowed: bool = False
) -> Cut | None:
    draft, room = context.draft(place, endpoint), room_in(endpoint)
    tokens = _tokens(state, draft, endpoint)
    if not overflowed and (room is None or tokens <= _FULL * room):
        return None
    fits = draft.size * (room or tokens) / tokens
    # A refusal shows that the estimate was too low.
    return _cut(
        state, context, draft, endpoint, min(fits, draft.size - 1) if overflowed else fits, must=overflowed
    )


def on_a_guess(state: RunState, context: Context, place: int, endpoint: Endpoint) -> Cut | None:
    """For a refusal that may be about size: the model has never answered so large a request."""
    draft = context.draft(place, endpoint)
    anchors = [turn.anchor for turn in (*context.history.turns.values(), state)]
    answered = [one.size for one in anchors if one and one.model == endpoint.name]
    largest = max([endpoint.sizes.largest_request, *answered])
    if state.tried_smaller or draft.size <= largest:
        return None
    return _cut(
        state,
        context,
        draft,
        endpoint,
        min(draft.size, 2 * largest or draft.size),
        must=True,
        is_a_guess=True,
    )


def _cut(
    state: RunState,
    context: Context,
    draft: Draft,
    endpoint: Endpoint,
    room: float,
    *,
    must: bool,
    is_a_guess: bool = False,
) -> Cut | None:
    """The newest pass is what the model is about to read, so it leaves only if it cannot fit at all."""
    blocks, noted = context.blocks(), notes.size(state.shown.compacted)
    sizes = [sum(draft.sizes[block.messages.start : block.messages.stop]) for block in blocks]
    fixed = draft.size - sum(sizes) - noted
    cut = Cut(
        [], room, max(0, room - fixed), must, min(_SPARSEST, draft.size / _tokens(state, draft, endpoint))
    )
    # The turn that the message follows stays too, if it is small.
    keeps_one = bool(blocks) and (
        blocks[-1].kind == "passes" or (sizes[-1] < cut.free / 2 and len(blocks) > 1)
    )
    older = len(blocks) - keeps_one
    left, coming = sum(sizes), max(noted, cut.summary_bytes + cut.calls_bytes)
    for block, size in zip(blocks[:older], sizes, strict=False):
        if left + coming > _KEPT * cut.free:
            cut.blocks.append(block)
            left -= size
    # After a refusal the true room is not known, so the newest pass stays while anything else can go.
    is_hopeless = not cut.blocks if must else left + noted > cut.free > coming
    if is_hopeless and not is_a_guess and older < len(blocks) and left > max(coming, fixed * must // 4):
        return cut._replace(blocks=blocks)
    gain = sum(sizes) - left
    is_worth_it = gain > _LEAST_NOTE if is_a_guess else must or gain > _LEAST_GAIN * room
    return cut if cut.blocks and is_worth_it else None
