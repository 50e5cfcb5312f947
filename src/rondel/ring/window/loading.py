"""Which tools the model is shown. Each change is an entry, made just before a request."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence

from rondel.breaker.reserve import Reservation, allowances, reserve
from rondel.common import jsontext
from rondel.core.costs.budget import Spendable
from rondel.core.entries import Json, ToolsLoaded
from rondel.core.legs import Pass
from rondel.core.state import RunState
from rondel.models.endpoint import Endpoint
from rondel.ring.context import Context
from rondel.ring.window import own_tools
from rondel.ring.window.cuts import BYTES_PER_TOKEN, room_in
from rondel.settings.agent import MEMORY_TOOLS, AgentSettings

_MOST_LOADED = 20
_MOST_CARRIED_OVER = 10
_SHARE_OF_THE_WINDOW = 0.4
# The budget must bear a call that uses a tool and one that answers, with room for the request to grow.
_CALLS_TO_AFFORD = 3
_OUTPUT_TO_AFFORD = 512
# With fewer bytes of definitions, a search would save next to nothing.
_MANY_TOOLS_BYTES = 12_000
# A model would not think of searching for these.
_ALWAYS_SHOWN = (*MEMORY_TOOLS, "ask_user", "read_skill", "attach_file")


def size_of(tool: Json) -> int:
    return len(jsontext.wire(tool)) + 40  # With what a provider's format puts round it.


def due(
    state: RunState, context: Context, agent: AgentSettings, endpoint: Endpoint, *, searches: bool = False
) -> ToolsLoaded | None:
    """A tool is loaded once it has been found or called, in this run or in a turn that is in view."""
    now, catalog = state.shown.loaded, context.catalog.tools
    if not catalog:
        return None
    is_first = _is_first_request(state)
    passes = state.passes if is_first else state.passes[-1:]
    turns = list(context.history.turns.values()) if is_first else []
    finder, reader, names = now.finder, now.reader, now.names
    if not finder and (searches or agent.tool_search):
        finder = _free_name(own_tools.find_tools.__name__, catalog)
        always = {*_ALWAYS_SHOWN, *(tool.name for tool in agent.hand_offs)}
        names = [tool["name"] for tool in catalog if tool["name"] in always]
    if not reader and (_has_left_out(state, passes) or any(_has_left_out(one, one.passes) for one in turns)):
        reader = _free_name(own_tools.read_result.__name__, catalog)
    always_shown = now.always_shown if now.finder else len(names)
    if finder:
        earlier = _used([one for turn in turns for one in turn.passes], found=False)[:_MOST_CARRIED_OVER]
        names = _with([*_used(passes), *earlier], names, always_shown, state, catalog, endpoint)
    if (finder, reader, list(names)) == (now.finder, now.reader, list(now.names)):
        return None
    for_room = searches or now.for_room
    return ToolsLoaded(
        finder=finder, reader=reader, names=names, always_shown=always_shown, for_room=for_room
    )


def for_want_of_room(
    state: RunState, context: Context, agent: AgentSettings, place: int, endpoint: Endpoint, *, refused: bool
) -> ToolsLoaded | None:
    """Turns the search on where the definitions alone would leave a run no way to use them."""
    if agent.tool_search is not None or state.shown.loaded.finder or not _is_first_request(state):
        return None
    draft = context.draft(place, endpoint)
    if draft.static_size < _MANY_TOOLS_BYTES:
        return None
    planned = reserve(state, endpoint, draft, time.time(), place=place)
    cap = planned.last if isinstance(planned, Reservation) else planned
    room = (room_in(endpoint) or math.inf) * BYTES_PER_TOKEN
    if not (refused or cap in ("usd", "tokens") or draft.static_size > room):
        return None
    size = sum(map(size_of, context.catalog.tools))
    if size < max(_MANY_TOOLS_BYTES, draft.static_size / 2) or len(context.catalog.tools) <= _MOST_LOADED / 2:
        return None
    return due(state, context, agent, endpoint, searches=True)


def as_set_today(
    state: RunState, context: Context, agent: AgentSettings, endpoint: Endpoint
) -> ToolsLoaded | None:
    """For a replay, which takes what was loaded as it was recorded, unless `tool_search` has changed."""
    now = state.shown.loaded
    if agent.tool_search:
        return None if now.finder else due(state, context, agent, endpoint)
    may_search = agent.tool_search is None and now.for_room
    return ToolsLoaded(reader=now.reader) if now.finder and not may_search else None


def room_for_more(state: RunState, endpoint: Endpoint) -> float:
    """How many bytes of definitions the window and the budget can still take. Older ones make way."""
    # Where reasoning has to be left out of the next request, that one is bounded by its bytes again.
    counted = state.anchor.tokens if state.anchor and not state.hidden_tokens else state.request_size
    room, request = _room_in_the_window(endpoint), counted + 2 * _OUTPUT_TO_AFFORD
    rates = endpoint.tariff.dearest(request, time.time())
    for allowance in allowances(state, rates, Spendable()):
        if allowance.per_input:
            each = float(allowance.left) / _CALLS_TO_AFFORD - _OUTPUT_TO_AFFORD * float(allowance.per_output)
            room = min(room, each / float(allowance.per_input) - request)
    return room


def _room_in_the_window(endpoint: Endpoint) -> float:
    return (room_in(endpoint) or math.inf) * BYTES_PER_TOKEN * _SHARE_OF_THE_WINDOW


def _is_first_request(state: RunState) -> bool:
    """Of the agent that has the run. A fork or a retry may have copied passes before it."""
    return not state.usage.passes or len(state.passes) == state.shown.handed_at


def _has_left_out(turn: RunState, passes: Iterable[Pass]) -> bool:
    """Whether it has been compacted, or a result of one of these passes is shown only in part."""
    return bool(turn.shown.compacted.seq) or any(leg.shown for one in passes for leg in one.legs)


def _free_name(name: str, catalog: Sequence[Json]) -> str:
    """The agent may have a tool of that name already."""
    while any(tool["name"] == name for tool in catalog):
        name += "_"
    return name


def _used(passes: Sequence[Pass], *, found: bool = True) -> list[str]:
    """Newest first."""

    def names() -> Iterator[str]:
        for one in reversed(passes):
            yield from (name for leg in one.legs for name in leg.found if found)
            yield from (leg.call.name for leg in one.legs)

    return list(dict.fromkeys(names()))


def _with(
    wanted: list[str],
    loaded: Sequence[str],
    always_shown: int,
    state: RunState,
    catalog: Sequence[Json],
    endpoint: Endpoint,
) -> Sequence[str]:
    """Those that stay keep their order. The ones that were used longest ago make way."""
    if set(wanted) <= {*loaded, state.shown.loaded.finder, state.shown.loaded.reader}:
        return loaded
    known, kept = {tool["name"]: tool for tool in catalog}, list(loaded[:always_shown])
    lately = [name for name in _used(state.passes[-_MOST_LOADED:]) if name in loaded]
    room = _room_in_the_window(endpoint)
    for name in dict.fromkeys([*wanted, *lately, *reversed(loaded)]):
        if name in known and name not in kept and len(kept) < always_shown + _MOST_LOADED:
            if (size := size_of(known[name])) <= room:
                kept.append(name)
                room -= size
    return [name for name in loaded if name in kept] + [name for name in kept if name not in loaded]
