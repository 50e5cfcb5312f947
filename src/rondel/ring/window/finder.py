"""The tool that loads other tools, for an agent that has too many to show its model all of them."""

import time
from typing import TYPE_CHECKING

from rondel.core.ending import Finished, finished
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.models.endpoint import Endpoint
from rondel.ring.context import Context
from rondel.ring.window import loading

if TYPE_CHECKING:
    from rondel.embedding.tool_search import ToolSearch

MOST_FOUND = 5
_MOST_SECONDS = 60


async def search(
    state: RunState, context: Context, leg: Leg, query: str, tools: "ToolSearch", endpoint: Endpoint
) -> Finished:
    """The result names the tools, and the entry before the next request loads them."""
    catalog = context.catalog.tools
    seconds = min(_MOST_SECONDS, state.seconds_left(time.time()) / 3)
    ranked, problem = await tools.best(query, catalog, MOST_FOUND, seconds)
    searches = sum(state.legs[id].call.name == leg.call.name for id in leg.group)
    room = loading.room_for_more(state, endpoint) / searches
    found, too_large = [], []
    for tool in (catalog[place] for place in ranked):
        size = 0 if tool["name"] in state.shown.loaded.names else loading.size_of(tool)
        if size and size > room:
            too_large.append(tool["name"])
        else:
            found.append(tool["name"])
            room -= size
    lines = [f"You can now call: {', '.join(found)}."] * bool(found)
    if too_large:
        lines.append(f"The window or the budget has no room for: {', '.join(too_large)}.")
    if not ranked:
        lines.append("No tool fits that. Try other words, or do without.")
    if problem:
        lines.append("A search model is not ready, so this may be incomplete.")
    result = finished(leg, "ok", "\n".join(lines))
    result.entry.found, result.entry.flags = found, ["degraded"] * bool(problem)
    return result
