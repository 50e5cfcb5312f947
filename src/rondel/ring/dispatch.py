"""Step 6: from a call that the model wrote to one that may run. The model itself executes nothing."""

import copy
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from rondel.core import limits
from rondel.core.ending import interruption
from rondel.core.errors import nearest
from rondel.core.ids import digest
from rondel.core.messages import Pin
from rondel.core.signature import WrongArguments
from rondel.core.state import Leg, Outcome, RunState
from rondel.core.tool import Tool, ToolContext
from rondel.ring import gate
from rondel.ring.crew import Crew
from rondel.store.writer import Journal
from rondel.tools.results import describe_error


class Ready(NamedTuple):
    tool: Tool[..., Any]
    call: Callable[[], Any]


class Finished(NamedTuple):
    outcome: Outcome
    text: str


async def dispatch(journal: Journal, leg: Leg, pin: Pin, crew: Crew) -> Ready | Finished:
    state = journal.state
    tool = (await crew.toolbox.kit()).tools.get(leg.call.name)
    arguments = _arguments(leg, tool, pin)
    started = leg.effect is not None
    # A worker died with this leg running. It runs again only if it was safe then, and still is.
    if started and (tool is None or isinstance(arguments, str) or "write" in (leg.effect, tool.effect)):
        return Finished(*interruption(leg, "its worker stopped"))
    if isinstance(arguments, str):
        return Finished("invalid", f"Not run. {arguments}")
    assert tool is not None

    ctx = _context(state, leg, crew.deps)
    if not started:
        if callable(tool.approval):
            await journal.flush()  # The reply is paid for, and the user's code is about to run.
        timeout = min(tool.timeout, state.seconds_left(time.time()))
        if why := await gate.needs_approval(state, leg, tool, arguments, ctx, crew.executor, timeout):
            return Finished(
                "denied", f"Not run. It needs a person's approval, because {why}. Nobody can be asked."
            )
    return Ready(tool, tool.signature.bind(tool.function, arguments, ctx))


def _arguments(leg: Leg, tool: Tool[..., Any] | None, pin: Pin) -> dict[str, Any] | str:
    """The validated arguments, or what is wrong with the call."""
    call, offered = leg.call, [definition["name"] for definition in pin.tools]
    if leg.cut_off:
        return "The reply was cut off at the output limit. Make fewer or shorter calls."
    if call.fault:
        return call.fault
    if call.name not in offered:
        return f"There is no tool {call.name[:100]!r}. {nearest(call.name[:100], offered)}"
    if tool is None:
        return f"The tool {call.name} is no longer available."
    if int(leg.id.partition(".")[2]) > limits.LEGS_PER_PASS:
        return f"One reply may make at most {limits.LEGS_PER_PASS} calls."
    try:
        given = call.parse()
    except ValueError as error:
        return f"The arguments are not valid JSON: {error}."
    try:
        return tool.signature.validate(given)
    except WrongArguments as error:
        return f"Wrong arguments: {error}."
    except Exception as error:  # From a validator of the user's own.
        return f"Wrong arguments: {describe_error(error)}."


def _context(state: RunState, leg: Leg, deps: Any) -> ToolContext:
    """The identity comes from the stored run, so the model never chooses whose data is read."""
    who = state.identity
    return ToolContext(
        user=who.user,
        tenant=who.tenant,
        run_id=who.id,
        agent=who.agent,
        thread=who.thread,
        idempotency_key=digest(who.id, leg.fingerprint),
        deps=deps,
        context=copy.deepcopy(state.context) if state.context else {},
    )
