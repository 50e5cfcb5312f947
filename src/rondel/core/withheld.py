"""How much of a turn is kept from models, because it holds something that was forgotten or corrected."""

from collections.abc import Mapping
from dataclasses import replace

from rondel.core.ending import effects_in_words
from rondel.core.state import RunState

# Each extent includes those before it. They are stored, so the numbers are fixed.
NOTHING, PACK, ANSWER, MESSAGE = range(4)

_NOTE = "[Removed, because it held something that was later forgotten or corrected.]"


def as_shown(turns: Mapping[int, RunState], extents: Mapping[int, int]) -> dict[int, RunState]:
    return {at: without(turn, extents.get(at, NOTHING)) for at, turn in turns.items()}


def without(turn: RunState, extent: int) -> RunState:
    """The names of the calls that changed something stay, so that a model does not make them again."""
    if extent < ANSWER or turn.input is None:
        return turn
    waits = {id: replace(asked, arguments={}) for id, asked in turn.waits.items()}
    answer = _NOTE + effects_in_words(turn)
    turn = replace(turn, status="done", output=answer, citations=(), passes=[], waits=waits, given_history=())
    return replace(turn, input=_NOTE, files=(), steering=(), mid_run=()) if extent == MESSAGE else turn
