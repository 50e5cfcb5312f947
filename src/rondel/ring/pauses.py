"""A leg that waits in mid-call, and what becomes of it once its wait is resolved."""

import time

from rondel.common import jsontext, limits
from rondel.core.ending import Finished, finished
from rondel.core.entries import LegPaused
from rondel.core.legs import Leg
from rondel.core.pauses import Pause
from rondel.ring.start import Policy
from rondel.tools.results import in_part

_NOT_GIVEN = {
    ("question", "declined"): "The person declined to answer.",
    ("question", "expired"): "Nobody answered in time.",
    ("sign_in", "declined"): "The person declined to sign in.",
    ("sign_in", "expired"): "The person did not sign in in time.",
    ("result", "declined"): "The work failed.",
    ("result", "expired"): "No result came in time.",
}


def entry_for(pause: Pause, leg: str, tool: str, policy: Policy) -> LegPaused:
    redact = policy.secrets.redact
    return LegPaused(
        leg=leg,
        wait=pause.id,
        kind=pause.kind,
        then=pause.then,
        tool=tool,
        expires_at=time.time() + (pause.seconds or policy.agent.approval_seconds),
        text=in_part(redact(pause.text), limits.QUESTION_CHARS),
        choices=[redact(choice) for choice in pause.choices],
        schema=pause.schema and jsontext.parse(redact(jsontext.dumps(pause.schema))),
        url=pause.url and redact(pause.url),
        state=pause.state,
    )


def result_after(leg: Leg) -> Finished | None:
    """The leg's result, where its resolution settles it. Otherwise its tool is to be called."""
    if not (leg.pause and leg.resolution):
        return None
    pause, status, answer = leg.pause, leg.resolution.status, leg.resolution.answer
    said = answer if isinstance(answer, str) else "" if answer is None else jsontext.dumps(answer)
    if status == "answered":
        return finished(leg, "ok", said) if pause.then == "result" else None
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
