"""The gate: whether a leg needs a person's consent before it starts, and what that person is shown."""

import functools
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rondel.core.ids import new_id
from rondel.core.state import Leg, RunState
from rondel.core.tool import Tool
from rondel.ring.crew import Crew
from rondel.tools.execute import Ending, Raised, Returned
from rondel.tools.results import describe_error, in_part, render

_PREVIEW_CHARS = 200_000


class Gated(NamedTuple):
    """The two halves of an `approval.requested` entry."""

    data: dict[str, Any]
    body: dict[str, Any]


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
            preview = self.crew.secrets.redact(_shown(await self._consult(tool.preview, "preview")))
            body["preview"] = in_part(preview, _PREVIEW_CHARS)
        return Gated(data, body)

    async def _consult(self, rule: Callable[..., Any], what: str) -> Ending:
        given = {name: self.offered.get(name) for name in self.tool.wanted_by(rule, what)}
        timeout = min(self.tool.timeout, self.state.seconds_left(time.time()))
        return await self.crew.executor.start(functools.partial(rule, **given), timeout)


def _shown(ending: Ending) -> str:
    if isinstance(ending, Returned):
        return render(ending.value)
    return (
        f"No preview: {describe_error(ending.error) if isinstance(ending, Raised) else 'it took too long.'}"
    )
