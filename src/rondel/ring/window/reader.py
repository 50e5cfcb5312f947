"""The tool that reads a stored result again, a page at a time. Only a run that needs it is offered it."""

import re

from rondel.common import jsontext
from rondel.core.ending import Finished, finished
from rondel.core.history import History
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.ring.window import transcript
from rondel.ring.window.notes import HISTORY
from rondel.settings.agent import MEMORY_TOOLS

_BEFORE_A_MATCH = 200


def page(
    state: RunState,
    history: History,
    leg: Leg,
    most: int,
    *,
    id: str,
    offset: int = 0,
    find: str = "",
    part: str = "result",
) -> Finished:
    """In `most` bytes. This may block."""
    found = None if id == HISTORY else _leg(state, history, id.strip())
    if id == HISTORY:
        text = transcript.whole(state, history)
    elif found is None:
        return finished(leg, "declined", f'No result has this id. The id "{HISTORY}" lists them all.')
    elif why := _why_withheld(state, found):
        return finished(leg, "declined", why)
    else:
        text = found.text if part == "result" else jsontext.dumps(found.arguments)
    if not 0 <= offset < max(1, len(text)):
        return finished(leg, "declined", f"The offset must be from 0 to {max(0, len(text) - 1)}.")
    if find:
        if not (match := re.compile(re.escape(find), re.IGNORECASE).search(text, offset)):
            return _read(leg, f"[That text is nowhere from offset {offset} on.]")
        offset = max(offset, match.start() - min(_BEFORE_A_MATCH, most // 8))
    shown = transcript.first_bytes(text[offset : offset + most], most)
    end = offset + len(shown)
    more = f"The next page is at offset={end}." if end < len(text) else "This is the end."
    result = _read(leg, f"{shown}\n[Characters {offset} to {end} of {len(text)}. {more}]")
    if found and part == "result":
        result.entry.untrusted = found.sources
        result.entry.images = [id for id in found.images if id in history.images and not offset]
    return result


def _read(leg: Leg, text: str) -> Finished:
    result = finished(leg, "ok", text)
    result.entry.rereads = True
    return result


def _leg(state: RunState, history: History, id: str) -> Leg | None:
    """A leg's own id, such as 3.1, finds it too."""
    turns = reversed([*history.shown_to(state).values(), state])
    legs = (leg for turn in turns for one in reversed(turn.passes) for leg in one.legs if leg.outcome)
    own = state.legs.get(id)
    return own if own and own.outcome else next((leg for leg in legs if leg.result_id == id), None)


def _why_withheld(state: RunState, leg: Leg) -> str | None:
    """What a request would leave out cannot be read here either."""
    is_own = state.legs.get(leg.id) is leg
    if leg.flagged and not is_own:
        return "That result was removed, because it seemed to hold orders for you."
    may_be_forgotten = not is_own or state.shown.memories_from is not None
    # A copy of what memory said would reach a summary, where no forget or deletion could find it.
    if state.cites and (leg.call.name in MEMORY_TOOLS or (leg.rereads and may_be_forgotten)):
        return "What memory said then is not kept. Search it again."
    return None
