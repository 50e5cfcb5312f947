"""The two tools that the ring answers itself. They read only what the run has, so no gate or hook applies."""

import functools
from dataclasses import replace
from typing import Any, Literal

from rondel.core.calls.messages import Preamble
from rondel.core.entries import ToolsLoaded
from rondel.settings.tools.tool import Tool


def find_tools(query: str) -> None:
    """You have many more tools than are listed. This loads the ones that fit, so that you can call them.

    Search before you say that something cannot be done, once for each thing that you need.

    Args:
        query: What you need to do, in a sentence.
    """


def read_result(
    id: str, offset: int = 0, find: str = "", part: Literal["result", "arguments"] = "result"
) -> None:
    """Read a page of an earlier call's result that was cut or left out. It does not make the call again.

    Args:
        id: The result's id. "history" gives the whole conversation, with the id of every call.
        offset: The character to start at.
        find: Start where this text next occurs.
    """


def named(loaded: ToolsLoaded, name: str | None) -> Tool[..., Any] | None:
    """Only their definitions are used. finder.py and reader.py do the work."""
    if not name or name not in (loaded.finder, loaded.reader):
        return None
    return _tool(find_tools if name == loaded.finder else read_result, name)


def shown(catalog: Preamble, loaded: ToolsLoaded) -> Preamble:
    if not (loaded.finder or loaded.reader):
        return catalog
    tools = catalog.tools
    if finder := named(loaded, loaded.finder):
        known = {tool["name"]: tool for tool in tools}
        tools = [finder.definition(), *(known[name] for name in loaded.names if name in known)]
    if reader := named(loaded, loaded.reader):
        tools = [*tools, reader.definition()]
    # What one run has loaded is of no use to others, so it is not kept for them.
    is_its_own = catalog.is_personal or len(loaded.names) > loaded.always_shown
    return replace(catalog, tools=tools, is_personal=is_its_own)


@functools.cache
def _tool(function: Any, name: str) -> Tool[..., Any]:
    return Tool(function, name=name, effect="read")
