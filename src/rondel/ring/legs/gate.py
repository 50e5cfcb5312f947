"""The gate: whether a leg needs a person's consent before it starts, and what that person is shown."""

import asyncio
import dataclasses
import functools
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Protocol

from rondel.common.ids import digest, new_id
from rondel.core.ending import Finished, finished
from rondel.core.entries import ApprovalRequested, Approver
from rondel.core.journal import Journal
from rondel.core.legs import Leg
from rondel.ring.context import Context
from rondel.ring.legs.untrusted import Provenance, in_words
from rondel.ring.policy import Policy
from rondel.settings.tools.tool import Tool, ToolContext
from rondel.tools.errors import for_the_model
from rondel.tools.execute import Ending, NotRendered, Raised, Returned
from rondel.tools.results import in_part

_PREVIEW_CHARS = 200_000
# A clock in a preview is never the same after a wait. A word that was new in each of this many requests
# is taken for one, so that the asking ends.
_REQUESTS_TO_TELL = 3
_PENDING = (
    "Not run. An earlier message asked for this very call, and it was waiting for a person's approval. "
    "No message can approve it."
)
_CHANGED = "What this call would do has changed since it was approved."
_MOST_PLACES_NAMED = 10


class Checked(NamedTuple):
    """A call that is in scope, with its validated arguments."""

    leg: Leg
    tool: Tool[..., Any]
    arguments: dict[str, Any]
    fingerprint: str


class Ready(NamedTuple):
    checked: Checked
    call: Callable[[], Any]
    standing: str | None = None  # The standing approval that let it through.

    @property
    def tool(self) -> Tool[..., Any]:
        return self.checked.tool


Verdict = Ready | ApprovalRequested | Finished
Rule = Literal["approval", "preview"]


class Outside(Protocol):
    """What the gate asks of the world, for one call."""

    def consult(self, what: Rule, rule: "functools.partial[Any]", timeout: float) -> Awaitable[Ending]:
        """Calls one of the tool's rules."""

    def standing(self, call: Checked, approver: Approver) -> Awaitable[str | None]:
        """The id of a standing approval that covers the call."""


class Preview(NamedTuple):
    whole: str | None  # None if it failed.
    shown: str  # Without secrets, and cut to size.

    @property
    def left_out(self) -> str | None:
        """A digest of a preview that is not shown whole, by which a change in the rest is noticed."""
        return digest(self.whole) if self.whole and len(self.whole) > _PREVIEW_CHARS else None


class Gate:
    """For one leg."""

    def __init__(
        self,
        journal: Journal,
        context: Context,
        policy: Policy,
        call: Checked,
        ctx: Callable[[], ToolContext],
        outside: Outside,
        *,
        starts_steps: bool = False,
    ) -> None:
        """The mark does not gate a workflow's steps, so it gates a model's call that `starts_steps`."""
        self._journal, self._state, self._policy = journal, journal.state, policy
        self._leg, self._tool, self._arguments, self._fingerprint = call
        self._call, self._make_ctx, self._outside = call, ctx, outside
        self._changes = self._tool.effect != "read" or starts_steps
        # A workflow's code was told how its own steps ended, and has chosen this one all the same.
        self._risky = self._state.given_risks if self._leg.step else self._state.risky_calls
        self._context = context

    @functools.cached_property
    def _ctx(self) -> ToolContext:
        return self._make_ctx()

    @functools.cached_property
    def _provenance(self) -> Provenance:
        return Provenance(self._state, self._context)

    async def judge(self, *, preview_changed: bool | None = None) -> Verdict:
        """A replay makes no previews, so it says in `preview_changed` what was found at the time."""
        leg, tool = self._leg, self._tool
        why, again, standing, preview = None, False, None, None
        # The user's own consent does not stand in for an approval that their tenant now requires.
        approved = leg.decision and not (
            leg.approver == "user" and self._policy.tenant.must_approve(tool.name)
        )
        if leg.effect is None and not approved:
            if self._fingerprint in self._risky.denied_calls:
                return finished(
                    leg, "denied", "Not run. This very call was already denied. Change it, or do without."
                )
            if self._fingerprint in self._risky.pending_calls:
                return finished(leg, "skipped", _PENDING)
            why = await self._why_ask()
        elif leg.effect is None and tool.preview and leg.requests:
            if preview_changed is None:
                now = await self._preview(self._arguments)
                preview_changed, preview = await self._has_changed(now), now.whole
            why, again = _CHANGED if preview_changed else None, preview_changed
        # Whoever approved this very leg saw its old preview, so no standing approval answers for that.
        if why and not (again or self._why_each_time()):
            standing = await self._outside.standing(self._call, self._approver)
        if why and not standing:
            return await self._request(why, again=again)
        ctx = self._ctx_for_the_tool(preview) if tool.signature.takes_context else None
        return Ready(self._call, tool.signature.bind(tool.function, self._arguments, ctx), standing)

    def _ctx_for_the_tool(self, preview: str | None) -> ToolContext:
        leg = self._leg
        return dataclasses.replace(
            self._ctx,
            preview=preview,
            attached=[],
            _resumed=leg.resumed,
            _handle=lambda: leg.handle,
            _is_marked=bool(leg.marked_by),
        )

    @property
    def _approver(self) -> Approver:
        # With no user there is nobody to give their own consent, and a user knows nothing of a fork.
        state, tool = self._state, self._tool
        for_staff = not state.identity.user or state.fork or self._policy.tenant.must_approve(tool.name)
        return "staff" if for_staff else tool.approver

    def _why_each_time(self) -> str | None:
        """The reasons that no standing approval answers."""
        risky, name = self._risky, self._tool.name
        if name in risky.tools_in_doubt:
            return "An earlier call of this tool has an unknown outcome."
        if self._fingerprint in risky.calls_in_doubt:
            return "The same call was made before, and may have taken effect."
        return "The tenant requires it." if self._policy.tenant.must_approve(name) else None

    @functools.cached_property
    def _why_marked(self) -> str | None:
        """A stranger's text cannot act alone."""
        tool, sources = self._tool, self._leg.marked_by
        if not sources or tool.unattended or self._leg.step:
            return None
        read = f"The run has read untrusted text, from {in_words(sources)}"
        if self._changes:
            return f"{read}, and this call changes something."
        url = tool.fetches(self._arguments) if tool.fetches else None
        if tool.sends or url is True:
            return f"{read}, and this call sends data out."
        if url is not None and not self._provenance.was_given(url):
            return f"{read}, and this call sends data to an address that the run was not given."
        return None

    async def _why_ask(self) -> str | None:
        """None if the leg may start."""
        state, tool = self._state, self._tool
        if state.fork and tool.effect != "read":
            return "This run is a fork, and the original did not make this call. It would really be made."
        if why := self._why_each_time():
            return why
        if "injection" in state.flags and self._changes and not (tool.unattended or self._leg.step):
            return "The run is flagged for suspected injection."
        if self._leg.marked_by and self._why_marked and tool.approval is not True:
            return self._why_marked
        if isinstance(tool.approval, bool):
            return "The tool requires it." if tool.approval else None
        verdict = await self._consult(tool.approval, "approval", self._arguments)
        try:
            if isinstance(verdict, Returned):
                return "The tool requires it for these arguments." if verdict.value else None
        except Exception:
            pass  # It returned something that is neither true nor false.
        return "The tool's approval rule failed."

    async def _request(self, why: str, *, again: bool) -> ApprovalRequested:
        state, tool, agent = self._state, self._tool, self._policy.agent
        # An argument that the tool will drop, such as a forged identity, would mislead whoever decides.
        arguments = {name: value for name, value in self._leg.arguments.items() if name in self._arguments}
        if self._why_marked not in (None, why):
            why += f" {self._why_marked}"
        from_sources = (
            await asyncio.to_thread(self._provenance.from_sources, arguments) if self._leg.marked_by else []
        )
        # `why` is outside erasure, so it holds only names that the tool itself declares.
        if names := [
            name for name in tool.signature.names if any(one["argument"] == name for one in from_sources)
        ]:
            why += f" What is in {', '.join(names)} came from untrusted text, and not from the person."
        if tools := ", ".join(dict.fromkeys(one["tool"] for one in state.done_before)):
            why += f" An earlier turn that gave no answer had already called {tools}."
        if tool.name in self._risky.pending_tools:
            why += " An earlier message's call of this tool was still waiting, and may be the same request."
        preview = await self._preview(self._arguments) if tool.preview else None
        if restless := await self._restless_words(preview) if preview and not tool.exact_preview else []:
            why += f" {_keeps_changing(restless)}"
        return ApprovalRequested(
            leg=self._leg.id,
            approval=new_id("apr"),
            agent=agent.name,
            tool=tool.name,
            why=why,
            approver=self._approver,
            expires_at=time.time() + agent.approval_seconds,
            fork=state.fork.of if state.fork else None,
            again=again,
            once=bool(self._why_each_time()),
            sources=self._leg.marked_by,
            from_sources=from_sources,
            arguments=arguments,
            schema=tool.signature.schema,
            call=self._fingerprint,
            done_before=state.done_before,
            preview=preview.shown if preview else None,
            left_out=preview.left_out if preview else None,
            restless=restless,
        )

    async def _restless_words(self, preview: Preview) -> list[int]:
        """The places of the words that never hold still: a random id, a clock, or a live price."""
        shown = [*(request.preview or "" for request in self._leg.requests), preview.shown]
        clocks = _changing_words(*shown[-_REQUESTS_TO_TELL:]) if len(shown) >= _REQUESTS_TO_TELL else set()
        if preview.whole is None:
            return sorted(clocks)
        return sorted(clocks | _changing_words(preview.shown, (await self._preview(self._arguments)).shown))

    async def _preview(self, arguments: Mapping[str, Any]) -> Preview:
        assert self._tool.preview
        ending = await self._consult(self._tool.preview, "preview", arguments)
        whole = ending.value.value if isinstance(ending, Returned) else None
        text = f"No preview: {_failure(ending)}" if whole is None else whole
        return Preview(whole, in_part(self._policy.secrets.redact(text), _PREVIEW_CHARS))

    async def _has_changed(self, now: Preview) -> bool:
        """Whether the approver saw something else than is so now."""
        leg, seen = self._leg, self._leg.requests[-1]
        # The approver's own edit is no change, so the preview is compared for the arguments that they saw.
        if leg.edited is not None and leg.edited != seen.arguments:
            try:
                arguments = self._tool.signature.validate(seen.arguments)
            except Exception:  # They no longer pass, and a validator of the user's own may raise anything.
                return True
            now = await self._preview(arguments)
        if seen.preview is None:
            return False
        if seen.preview == now.shown:
            return (seen.left_out or now.left_out) != now.left_out
        # Only the words that the approver was warned of may differ.
        changed = _changing_words(seen.preview, now.shown)
        return not (changed and changed.issubset(seen.restless))

    async def _consult(self, rule: Callable[..., Any], what: Rule, arguments: Mapping[str, Any]) -> Ending:
        await self._journal.flush()  # The reply is paid for, and the user's code is about to run.
        offered = {**arguments, "ctx": self._ctx}
        given = {name: offered.get(name) for name in self._tool.wanted_by(rule, what)}
        timeout = min(self._tool.timeout, self._state.seconds_left(time.time()))
        return await self._outside.consult(what, functools.partial(rule, **given), timeout)


def _changing_words(*previews: str) -> set[int]:
    """The places of the words that differ from each preview to the next, if all are equally long."""
    texts = [one.split() for one in previews]
    places = zip(*texts, strict=True) if len(set(map(len, texts))) == 1 else ()
    return {at for at, words in enumerate(places) if all(old != new for old, new in pairwise(words))}


def _keeps_changing(places: Sequence[int]) -> str:
    """It gives the words' numbers and does not quote them, because `why` is outside erasure."""
    which = f"{len(places)} words"
    if len(places) <= _MOST_PLACES_NAMED:
        which = ", ".join(f"word {place + 1}" for place in places)
    return f"Its preview keeps changing, in {which}. If you approve, it runs whatever is there by then."


def _failure(ending: Ending) -> str:
    if not isinstance(ending, Raised):
        return "it took too long."
    return for_the_model(ending.error.cause if isinstance(ending.error, NotRendered) else ending.error)
