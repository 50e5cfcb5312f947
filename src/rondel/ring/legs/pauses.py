"""A leg that waits in mid-call, and what becomes of it once its wait is resolved."""

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rondel.common import handles, jsontext, limits
from rondel.core.ending import Finished, finished
from rondel.core.entries import LegPaused, LegResumed
from rondel.core.legs import Leg
from rondel.core.state import RunState
from rondel.core.waits.pauses import Deferred, Pause
from rondel.ring.context import Context
from rondel.ring.policy import Policy
from rondel.settings.tools.tool import SchemaTool, Tool
from rondel.tools.deps import context_in
from rondel.tools.execute import Ending, Raised, Returned
from rondel.tools.results import in_part
from rondel.turn.guard_out import guard_for

_NOT_GIVEN = {
    ("question", "declined"): "The person declined to answer.",
    ("question", "expired"): "Nobody answered in time.",
    ("sign_in", "declined"): "The person declined to sign in.",
    ("sign_in", "expired"): "The person did not sign in in time.",
    ("result", "declined"): "The work failed.",
    ("result", "expired"): "No result came in time.",
}


def new_handle(state: RunState, tool: Tool[..., Any], call: Callable[[], Any]) -> str | None:
    """Only a function that takes `ctx` can read one."""
    return handles.new(state.identity.id) if context_in(call) and not isinstance(tool, SchemaTool) else None


def asked_for(leg: Leg, ending: Ending) -> Pause | None:
    if isinstance(ending, Raised) and isinstance(ending.error, Pause):
        return ending.error
    if isinstance(ending, Returned) and isinstance(deferred := ending.value.value, Deferred):
        return replace(for_result(leg, deferred), attached=ending.value.files)
    return None


def for_result(leg: Leg, deferred: Deferred) -> Pause:
    pause = Pause("result", deferred.text, seconds=deferred.seconds)
    return replace(pause, id=handles.wait_of(leg.handle)) if leg.handle else pause


def guarded(pause: Pause, state: RunState, context: Context, policy: Policy) -> Pause:
    """A model's question reaches the person as its answer does, so it could carry the same things out."""
    if not pause.by_model:
        return pause
    guard = guard_for(state, context.preamble.static_instructions, policy.secrets, context.history)
    return replace(pause, text=guard.text(pause.text), choices=[*map(guard.text, pause.choices)])


def entry_for(pause: Pause, leg: str, tool: str, policy: Policy) -> LegPaused:
    redact = policy.secrets.redact
    return LegPaused(
        leg=leg,
        wait=pause.id,
        kind=pause.kind,
        then=pause.then,
        for_staff=pause.for_staff,
        tool=tool,
        expires_at=time.time() + (pause.seconds or policy.agent.approval_seconds),
        text=in_part(redact(pause.text), limits.QUESTION_CHARS),
        choices=[redact(choice) for choice in pause.choices],
        schema=pause.schema and jsontext.parse(redact(jsontext.dumps(pause.schema))),
        url=pause.url and redact(pause.url),
        state=pause.state,
        fingerprints=policy.secrets.fingerprints() if pause.kind == "result" else (),
        flags=["files_dropped"] * pause.drops_files,
    )


def result_after(leg: Leg) -> Finished | None:
    """The leg's result, where its resolution settles it. Otherwise its tool is to be called."""
    if not (leg.pause and leg.resolution and (result := _settled(leg, leg.pause, leg.resolution))):
        return None
    entry, pause = result.entry, leg.pause
    entry.outputs, entry.about_outputs, entry.flags = pause.outputs, pause.about_outputs, pause.flags
    return result


def text_of(answer: object) -> str:
    return "" if answer is None else jsontext.as_text(answer)


def _settled(leg: Leg, pause: LegPaused, resolution: LegResumed) -> Finished | None:
    status, answer = resolution.status, resolution.answer
    said = text_of(answer)
    if status == "answered" and pause.then == "result":
        result = finished(leg, "ok", said)
        if pause.takes_any_text:
            result.entry.answered, result.entry.answers = True, [{"question": pause.text, "text": said}]
        return result
    if status == "answered":
        return None
    why = f"{_NOT_GIVEN[pause.kind, status]} {said}".strip()
    if pause.then == "start":
        return finished(leg, "declined", f"Not run. {why}")
    if pause.then == "continue":
        return None
    # Work that is being done elsewhere may have had its effect, and a question has none.
    if pause.kind == "result" and status == "expired" and leg.effect == "write":
        return finished(
            leg, "unknown", f"Outcome unknown. {why} Do not repeat it. Check, or tell the person."
        )
    return finished(leg, "error", why)
