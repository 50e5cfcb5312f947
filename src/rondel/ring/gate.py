"""The gate: whether a leg needs a person's consent before it starts, and what that person is shown."""

import functools
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rondel.common.ids import digest, new_id
from rondel.core.state import Leg, RunState
from rondel.ring import previews
from rondel.ring.crew import Crew
from rondel.settings.tools.tool import Tool
from rondel.tools.execute import Ending, NotRendered, Raised, Returned
from rondel.tools.results import describe_error, in_part

_PREVIEW_CHARS = 200_000
# A preview that shows a clock or a live price is never the same after a wait, so the asking has to end.
_MOST_REQUESTS = 3
_CHANGED = "What this call would do has changed since it was approved."
_KEEPS_CHANGING = "Its preview keeps changing. If you approve now, it runs whatever the preview then says."


class Gated(NamedTuple):
    """The two halves of an `approval.requested` entry."""

    data: dict[str, Any]
    body: dict[str, Any]


class Preview(NamedTuple):
    whole: str | None  # None if it failed.
    shown: str  # Without secrets, and cut to size.

    @property
    def left_out(self) -> str | None:
        """A digest of a preview that is not shown whole, by which a change in the rest is noticed."""
        return digest(self.whole) if self.whole and len(self.whole) > _PREVIEW_CHARS else None


class Gate(NamedTuple):
    """For one leg. `offered` holds its validated arguments and `ctx`."""

    state: RunState
    leg: Leg
    fingerprint: str
    tool: Tool[..., Any]
    offered: Mapping[str, Any]
    crew: Crew

    async def why_ask(self) -> str | None:
        """None if the leg may start."""
        state, tool = self.state, self.tool
        if state.fork and tool.effect != "read":
            return "This run is a fork, and the original did not make this call. It would really be made."
        if tool.name in state.caution.tools_in_doubt:
            return "An earlier call of this tool has an unknown outcome."
        if self.fingerprint in state.caution.calls_in_doubt:
            return "The same call was made before, and may have taken effect."
        if "injection" in state.flags and tool.effect != "read":
            return "The run is flagged for suspected injection."
        if self.crew.tenant.must_approve(tool.name):
            return "The tenant requires it."
        if isinstance(tool.approval, bool):
            return "The tool requires it." if tool.approval else None
        verdict = await self._consult(tool.approval, "approval")
        try:
            if isinstance(verdict, Returned):
                return "The tool requires it for these arguments." if verdict.value else None
        except Exception:
            pass  # It returned something that is neither true nor false.
        return "The tool's approval rule failed."

    async def preview(self) -> Preview:
        assert self.tool.preview
        ending = await self._consult(self.tool.preview, "preview")
        whole = ending.value.value if isinstance(ending, Returned) else None
        text = f"No preview: {_failure(ending)}" if whole is None else whole
        return Preview(whole, in_part(self.crew.secrets.redact(text), _PREVIEW_CHARS))

    async def differs_from_approved(self, now: Preview) -> bool:
        """`now` is this gate's preview, and this gate has the arguments that the approver was shown."""
        seen = self.leg.requests[-1].body or {}
        if "preview" not in seen or self._is_last(len(self.leg.requests)):
            return False

        async def again() -> str:
            return (await self.preview()).shown

        if seen["preview"] == now.shown:
            return bool(seen.get("left_out", now.left_out) != now.left_out)
        return self.tool.exact_preview or await previews.has_changed(seen["preview"], now.shown, again)

    def _is_last(self, request: int) -> bool:
        return request >= _MOST_REQUESTS and not self.tool.exact_preview

    async def request_again(self) -> Gated:
        data, body = await self.request(
            _KEEPS_CHANGING if self._is_last(len(self.leg.requests) + 1) else _CHANGED
        )
        return Gated(data | {"again": True}, body)

    async def request(self, why: str) -> Gated:
        tool, agent = self.tool, self.crew.agent
        # With no user there is nobody to give their own consent, and a user knows nothing of a fork.
        fork = self.state.fork
        for_staff = not self.state.identity.user or fork or self.crew.tenant.must_approve(tool.name)
        done_before = list(self.state.done_before)
        if tools := ", ".join(dict.fromkeys(one["tool"] for one in done_before)):
            why += f" An earlier turn that gave no answer had already called {tools}."
        data = {
            "leg": self.leg.id,
            "approval": new_id("apr"),
            "agent": agent.name,
            "tool": tool.name,
            "why": why,
            "approver": "staff" if for_staff else tool.approver,
            "expires_at": time.time() + agent.approval_seconds,
            **({"fork": fork.of} if fork else {}),
        }
        # An argument that the tool will drop, such as a forged identity, would mislead whoever decides.
        arguments = {name: value for name, value in self.leg.arguments.items() if name in self.offered}
        body: dict[str, Any] = {
            "arguments": arguments,
            "schema": tool.signature.schema,
            "call": self.fingerprint,
            **({"done_before": done_before} if done_before else {}),
        }
        if tool.preview:
            preview = await self.preview()
            body |= {"preview": preview.shown} | ({"left_out": preview.left_out} if preview.left_out else {})
        return Gated(data, body)

    async def _consult(self, rule: Callable[..., Any], what: str) -> Ending:
        given = {name: self.offered.get(name) for name in self.tool.wanted_by(rule, what)}
        timeout = min(self.tool.timeout, self.state.seconds_left(time.time()))
        return await self.crew.executor.start(
            functools.partial(rule, **given), timeout, render=what == "preview"
        )


def _failure(ending: Ending) -> str:
    if not isinstance(ending, Raised):
        return "it took too long."
    return describe_error(ending.error.cause if isinstance(ending.error, NotRendered) else ending.error)
