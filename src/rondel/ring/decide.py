"""Step 5: what a run does next. A pure function of its state, so every worker decides alike."""

from typing import NamedTuple

from rondel.common import limits
from rondel.core.journal import End
from rondel.core.legs import Leg, Pass
from rondel.core.state import RunState


class CallModel(NamedTuple):
    """The run needs its model's next reply."""


class Dispatch(NamedTuple):
    legs: list[Leg]


class Wait(NamedTuple):
    """Every leg that is left waits for something outside the run."""


class TakeOver(NamedTuple):
    agent: str


class Validate(NamedTuple):
    final: Pass


def given_up(state: RunState) -> End | None:
    if state.crashes < limits.CRASHES_WITHOUT_PROGRESS:
        return None
    return End(
        "failed",
        error=f"Its worker died {state.crashes} times in a row at the same step, so it was given up. "
        "Check whether one of its tools ends the process or runs out of memory.",
    )


def decide(state: RunState, now: float) -> CallModel | Dispatch | Wait | TakeOver | Validate | End:
    if end := given_up(state):
        return end
    latest = state.passes[-1] if state.passes else None
    if latest and latest.reply.stop == "refused":
        return End("refused", "model", error=f"The model refused to answer. {latest.reply.text}".strip())
    if latest and latest.legs and latest.last:
        return End("stopped", latest.last)
    # The other legs of a reply that hands off are still those of the agent that wrote it.
    if (leg := state.handing) and leg.hands_to and all(state.legs[id].outcome for id in leg.group):
        return TakeOver(leg.hands_to)
    if state.open_legs:
        if not state.seconds_left(now):
            return End("stopped", "seconds")
        free = state.free_legs()
        return Dispatch(free) if free else Wait()

    # The content decides. Real replies mix text with calls, and mislabel their stop reason.
    if not latest or latest.legs or latest.reply.stop == "paused":
        return CallModel()
    if latest.reply.stop == "cut_off" and latest.lowered == "batch":
        return End("stopped", "batch")  # It is answered whole when the batch is given more.
    if latest.problem is None:
        return Validate(latest)
    if latest.uncited:
        no_more = latest.last or state.passes_left <= 0
        if no_more or sum(one.uncited for one in state.passes) > 1:
            return End("refused", "citation", error="No source supports an answer to this.")
        return CallModel()
    if state.rejections <= state.output_retries:
        return CallModel()
    if latest.reply.stop == "cut_off" and latest.lowered:
        return End("stopped", latest.lowered)
    return End("failed", error=f"The model gave no valid answer. {latest.problem}")
