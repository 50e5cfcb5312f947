"""Step 6: from a call that the model wrote to one that may run. The model itself executes nothing."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable
from itertools import takewhile
from typing import Any, NamedTuple

from rondel.common import jsontext, limits
from rondel.common.errors import nearest
from rondel.common.ids import digest
from rondel.core.approval import Decision
from rondel.core.ending import Finished, interruption
from rondel.core.messages import Preamble
from rondel.core.state import Leg, RunState
from rondel.ring import fork
from rondel.ring.crew import Crew
from rondel.ring.gate import Gate, Gated
from rondel.settings.tools.schema import same_shape
from rondel.settings.tools.signature import WrongArguments
from rondel.settings.tools.sub_agent import SubAgent
from rondel.settings.tools.tool import Tool, ToolContext
from rondel.store.journals.writer import Journal
from rondel.tools.results import describe_error

_REPEAT = (
    "Not run. This reply holds the very same call twice, and only the first counts. "
    "If it really is to be done twice, ask for it again."
)


class Ready(NamedTuple):
    tool: Tool[..., Any]
    call: Callable[[], Any]
    fingerprint: str


async def dispatch(
    journal: Journal, leg: Leg, pin: Preamble, crew: Crew, *, preview_changed: bool | None = None
) -> Ready | Gated | Finished:
    """Scope first, which is asked again after a wait or a crash, and then consent.

    A replay makes no previews, so it says in `preview_changed` what was found at the time.
    """
    state = journal.state
    if leg.decision and leg.decision.status != "approved":
        return Finished("denied", _refusal(leg.decision))
    tool = (await crew.kit()).tools.get(leg.call.name)
    if (leg.decision or leg.child) and "tool_changed" not in state.flags and _has_changed(leg, tool, pin):
        journal.add("guard.flagged", {"flags": ["tool_changed"]})
    arguments = _arguments(leg, tool, pin)
    started = leg.effect is not None
    # A worker died with this leg running. It runs again only if it was safe then, and still is.
    if started and (tool is None or isinstance(arguments, str) or "write" in (leg.effect, tool.effect)):
        return interruption(leg, "its worker stopped")
    if not crew.tenant.allows(leg.call.name):
        return Finished("denied", f"Not run. There is no tool {leg.call.name[:100]!r} for this tenant.")
    if isinstance(arguments, str):
        return Finished("invalid", f"Not run. {arguments}")
    assert tool is not None
    if isinstance(tool, SubAgent) and state.depth >= limits.SUB_AGENT_DEPTH:
        return Finished(
            "denied", f"Not run. Sub-agents go only {limits.SUB_AGENT_DEPTH} deep. Do it yourself."
        )

    fingerprint = leg.fingerprint if started else _fingerprint(tool, leg.arguments, arguments)
    if tool.effect == "write" and not (started or leg.decision) and _is_repeat(state, leg, tool, fingerprint):
        return Finished("skipped", _REPEAT)
    if state.fork and not started and (result := fork.in_place_of(tool, fingerprint, state, crew)):
        return result
    ctx = _context(journal, fingerprint, crew.deps)
    # The user's own consent does not stand in for an approval that their tenant has since come to require.
    approved = leg.decision and not (leg.approver == "user" and crew.tenant.must_approve(tool.name))
    if not started and not approved:
        if fingerprint in state.caution.denied_calls:
            return Finished("denied", "Not run. This very call was already denied. Change it, or do without.")
        if callable(tool.approval) or tool.preview:
            await journal.flush()  # The reply is paid for, and the user's code is about to run.
        gate = Gate(state, leg, fingerprint, tool, {**arguments, "ctx": ctx}, crew)
        if why := await gate.why_ask():
            return await gate.request(why)
    elif not started and tool.preview and leg.requests:
        gate = Gate(state, leg, fingerprint, tool, {**arguments, "ctx": ctx}, crew)
        if preview_changed is None:
            await journal.flush()
            preview_changed, preview = await _preview_again(gate)
            ctx = dataclasses.replace(ctx, preview=preview)
        if preview_changed:
            return await gate.request_again()
    return Ready(tool, tool.signature.bind(tool.function, arguments, ctx), fingerprint)


def _is_repeat(state: RunState, leg: Leg, tool: Tool[..., Any], fingerprint: str) -> bool:
    """Whether an earlier call in the same reply is this very call, however it is spelt."""
    for other in takewhile(lambda one: one is not leg, state.passes[-1].legs):
        if other.call.name == tool.name:
            with contextlib.suppress(Exception):  # A call with wrong arguments is no call to repeat.
                given = other.call.parse()
                if _fingerprint(tool, given, tool.signature.validate(given)) == fingerprint:
                    return True
    return False


def _fingerprint(tool: Tool[..., Any], given: dict[str, Any], validated: dict[str, Any]) -> str:
    return digest(tool.name, jsontext.canonical(tool.signature.spelling(given, validated)))


def _has_changed(leg: Leg, tool: Tool[..., Any] | None, pin: Preamble) -> bool:
    pinned = (one["parameters"] for one in pin.tools if one["name"] == leg.call.name)
    return tool is None or not same_shape(next(pinned, None), tool.signature.schema)


async def _preview_again(gate: Gate) -> tuple[bool, str | None]:
    """Whether the approver saw something else than is so now, and the preview of the call that is to run."""
    now = await gate.preview()
    shown = (gate.leg.requests[-1].body or {}).get("arguments")
    if gate.leg.edited is None or gate.leg.edited == shown:
        return await gate.differs_from_approved(now), now.whole
    # The approver's own edit is no change, so the preview is compared for the arguments that they saw.
    try:
        unedited = gate._replace(
            offered={**gate.tool.signature.validate(shown or {}), "ctx": gate.offered["ctx"]}
        )
    except Exception:  # Those arguments no longer pass, and a validator of the user's own may raise anything.
        return True, now.whole
    return await unedited.differs_from_approved(await unedited.preview()), now.whole


def _refusal(decision: Decision) -> str:
    if decision.status != "denied":
        return "Not run. It needed a person's approval, and the request expired."
    return "Not run. A person denied this call." + (
        f" Their reason: {decision.reason}" if decision.reason else ""
    )


def _arguments(leg: Leg, tool: Tool[..., Any] | None, pin: Preamble) -> dict[str, Any] | str:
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
        given = call.parse() if leg.edited is None else leg.edited
    except ValueError as error:
        return f"The arguments are not valid JSON: {error}."
    try:
        return tool.signature.validate(given)
    except WrongArguments as error:
        return f"Wrong arguments: {error}."
    except Exception as error:  # From a validator of the user's own.
        return f"Wrong arguments: {describe_error(error)}."


def _context(journal: Journal, fingerprint: str, deps: Any) -> ToolContext:
    """The identity comes from the stored run, so the model never chooses whose data is read."""
    state, root = journal.state, journal.claim.run.top.identity
    who = state.identity
    return ToolContext(
        user=who.user,
        tenant=who.tenant,
        run_id=who.id,
        agent=who.agent,
        thread=who.thread,
        idempotency_key=digest(state.origin or root.id, fingerprint),
        deps=deps,
        context=copy.deepcopy(state.context) if state.context else {},
    )
