"""Step 6: from a call that the model wrote to one that may run. The model itself executes nothing."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

from rondel.common import jsontext, limits
from rondel.common.errors import nearest
from rondel.common.ids import digest
from rondel.common.secrets import Secrets
from rondel.core.calls.messages import Preamble
from rondel.core.ending import Finished, finished, interruption
from rondel.core.entries import GuardFlagged
from rondel.core.journal import Journal
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.core.waits.approval import Decision
from rondel.ring.legs import pauses
from rondel.ring.legs.gate import Checked
from rondel.settings.agent import AgentSettings, under
from rondel.settings.tenant import Tenant
from rondel.settings.tools.schema import same_shape
from rondel.settings.tools.signature import WrongArguments
from rondel.settings.tools.sub_agent import SubAgent
from rondel.settings.tools.tool import Tool, ToolContext
from rondel.tools.errors import for_the_model

_REPEAT = (
    "Not run. This reply holds the very same call twice, and only the first counts. "
    "If it really is to be done twice, ask for it again."
)


def check(
    journal: Journal,
    leg: Leg,
    tool: Tool[..., Any] | None,
    preamble: Preamble,
    tenant: Tenant,
    agents: Mapping[str, AgentSettings],
    given: Mapping[str, Any] | None = None,
) -> Checked | Finished:
    """Whether the call is in scope, which is asked again after a wait or a crash. The gate comes next.

    A workflow's step is `given` its arguments as they are, and not as JSON.
    """
    state = journal.state
    if leg.decision and leg.decision.status != "approved":
        return finished(leg, "denied", _refusal(leg.decision))
    if result := pauses.result_after(leg):
        return result
    if (
        (leg.decision or leg.child)
        and not leg.step
        and "tool_changed" not in state.flags
        and _has_changed(leg, tool, preamble)
    ):
        journal.add(GuardFlagged(flags=["tool_changed"]))
    arguments = (
        _validated(leg, tool, given) if tool and given is not None else _arguments(leg, tool, preamble)
    )
    started = leg.effect is not None
    # A worker died with this leg running. It runs again only if it was safe then, and still is.
    if started and (tool is None or isinstance(arguments, str)):
        return interruption(leg, "the tool changed" if leg.is_paused else "its worker stopped")
    if started and tool and not leg.is_paused and "write" in (leg.effect, tool.effect):
        return interruption(leg, "its worker stopped")
    if not tenant.allows(leg.call.name):
        return finished(leg, "denied", f"Not run. There is no tool {leg.call.name[:100]!r} for this tenant.")
    if isinstance(arguments, str):
        return finished(leg, "invalid", f"Not run. {arguments}")
    assert tool is not None
    if isinstance(tool, SubAgent) and state.depth >= limits.SUB_AGENT_DEPTH:
        return finished(
            leg, "denied", f"Not run. Sub-agents go only {limits.SUB_AGENT_DEPTH} deep. Do it yourself."
        )
    if leg.step:
        return Checked(leg, tool, arguments, leg.fingerprint)
    fingerprint = leg.fingerprint if started else _fingerprint(tool, arguments)
    if (
        not (started or leg.decision)
        and _may_write(tool, agents)
        and _is_repeat(state, leg, tool, fingerprint)
    ):
        return finished(leg, "skipped", _REPEAT)
    return Checked(leg, tool, arguments, fingerprint)


def _may_write(tool: Tool[..., Any], agents: Mapping[str, AgentSettings]) -> bool:
    if not isinstance(tool, SubAgent):
        return tool.effect == "write"
    below = under(agents[tool.agent], agents)
    return any(
        one.is_workflow or one.toolsets or any(own.effect == "write" for own in one.tools.values())
        for one in below
    )


def _is_repeat(state: RunState, leg: Leg, tool: Tool[..., Any], fingerprint: str) -> bool:
    """Whether an earlier call of its group is this very call, however it is spelt."""
    for id in leg.group[: leg.group.index(leg.id)]:
        if (other := state.legs[id]).call.name == tool.name:
            with contextlib.suppress(Exception):  # A call with wrong arguments is no call to repeat.
                if _fingerprint(tool, tool.signature.validate(other.call.parse())) == fingerprint:
                    return True
    return False


def _fingerprint(tool: Tool[..., Any], validated: dict[str, Any]) -> str:
    return digest(tool.name, jsontext.canonical(tool.signature.spelling(validated)))


def _has_changed(leg: Leg, tool: Tool[..., Any] | None, preamble: Preamble) -> bool:
    then = (one["parameters"] for one in preamble.tools if one["name"] == leg.call.name)
    return tool is None or not same_shape(next(then, None), tool.signature.schema)


def _refusal(decision: Decision) -> str:
    if decision.status != "denied":
        return "Not run. It needed a person's approval, and the request expired."
    return "Not run. A person denied this call." + (
        f" Their reason: {decision.reason}" if decision.reason else ""
    )


def _arguments(leg: Leg, tool: Tool[..., Any] | None, preamble: Preamble) -> dict[str, Any] | str:
    """The validated arguments, or what is wrong with the call."""
    call, offered = leg.call, [definition["name"] for definition in preamble.tools]
    if leg.cut_off:
        return "The reply was cut off at the output limit. Make fewer or shorter calls."
    if call.fault:
        return call.fault
    if call.name not in offered:
        return f"There is no tool {call.name[:100]!r}. {nearest(call.name[:100], offered)}"
    if tool is None:
        return f"The tool {call.name} is no longer available."
    if leg.id not in leg.group[: limits.LEGS_PER_PASS]:
        return f"One reply may make at most {limits.LEGS_PER_PASS} calls."
    try:
        given = call.parse() if leg.edited is None else leg.edited
    except ValueError as error:
        return f"The arguments are not valid JSON: {error}."
    return _validated(leg, tool, given)


def _validated(leg: Leg, tool: Tool[..., Any], given: Mapping[str, Any]) -> dict[str, Any] | str:
    try:
        return tool.signature.validate(given)
    except WrongArguments as error:
        return f"Wrong arguments: {error}."
    except Exception as error:  # From a validator of the user's own.
        return f"Wrong arguments: {for_the_model(error, leg.call.arguments)}."


def tool_context(state: RunState, deps: Any, idempotency_key: str, secrets: Secrets) -> ToolContext:
    """The identity comes from the stored run, so the model never chooses whose data is read."""
    who = state.identity
    return ToolContext(
        user=who.user,
        tenant=who.tenant,
        run_id=who.id,
        agent=state.shown.agent,
        thread=who.thread,
        idempotency_key=idempotency_key,
        deps=deps,
        context=copy.deepcopy(state.context) if state.context else {},
        _secrets=secrets,
        _attachments=[one["folder"] for one in state.attachments],
    )
