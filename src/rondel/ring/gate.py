"""The gate: whether a leg needs a person's consent before it starts."""

import functools
from collections.abc import Mapping
from typing import Any

from rondel.core.state import Leg, RunState
from rondel.core.tool import Tool, ToolContext
from rondel.tools.execute import Executor, Returned


async def needs_approval(
    state: RunState,
    leg: Leg,
    tool: Tool[..., Any],
    arguments: Mapping[str, Any],
    ctx: ToolContext,
    executor: Executor,
    timeout: float,
) -> str | None:
    """Why a person must be asked, or None if the leg may start."""
    if tool.name in state.tools_in_doubt:
        return "an earlier call of this tool has an unknown outcome"
    if leg.fingerprint in state.calls_in_doubt:
        return "the same call failed before, and may have taken effect"
    if isinstance(tool.approval, bool):
        return "the tool requires it" if tool.approval else None
    offered = {**arguments, "ctx": ctx}
    wanted = tool.wanted_by(tool.approval, "approval")
    predicate = functools.partial(tool.approval, **{name: offered.get(name) for name in wanted})
    verdict = await executor.start(predicate, timeout)
    try:
        if isinstance(verdict, Returned):
            return "the tool requires it for these arguments" if verdict.value else None
    except Exception:
        pass  # It returned something that is neither true nor false.
    return "the tool's approval rule failed"
