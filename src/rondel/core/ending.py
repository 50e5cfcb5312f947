"""How a run ends, whoever ends it: nothing is left reserved, and no call is left without a result."""

import time
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

from rondel.core import entries as e
from rondel.core.costs.money import Tokens
from rondel.core.entries import Charge, LegFinished, Outcome
from rondel.core.files import File
from rondel.core.journal import Appender, CallJournal, End
from rondel.core.legs import Leg
from rondel.core.state import RunState

FREE = Charge(tokens=Tokens(), usd=Decimal(0), estimated=False)
ABANDONED = "The call was abandoned before it ended."


class Finished(NamedTuple):
    """How a leg ended: its entry, not yet cut or guarded, and its files."""

    entry: LegFinished
    images: Mapping[str, File] = {}  # The images that the entry names.
    outputs: Mapping[str, File] = {}  # The outputs that the entry names, if it was copied from another run.
    attached: Sequence[File] = ()  # New outputs, which the entry does not name yet.


def finished(leg: Leg, outcome: Outcome, text: str) -> Finished:
    return Finished(LegFinished(leg=leg.id, outcome=outcome, text=text))


def end_run(journal: Appender, end: End) -> None:
    state = journal.state
    agent = state.shown.agent if state.started else end.agent
    abandon_calls(journal)
    for leg in state.open_legs:
        entry = interruption(leg, "the run ended").entry
        if leg.pause and leg.pause.outputs:  # No `after_leg` hook has let them through.
            entry.flags = ["files_dropped"]
        journal.add(entry)
    # Steering that the thread's history will not hold becomes a turn of its own.
    gives_back = state.steering and not state.would_join_history(end.status, end.flags)
    journal.add(
        e.RunEnded(
            status=end.status,
            reason=end.reason,
            flags=list(dict.fromkeys([*state.flags, *end.flags])),
            usage=state.usage,
            bill=state.bill.unless_implied_by(state.usage),
            budget=state.budget if end.status == "stopped" else None,
            seconds=round(state.seconds_used(time.time()), 3),
            output=end.output,
            source=end.source,
            partial_output=end.partial_output,
            error=end.error,
            citations=end.citations,
            mid_run=() if gives_back else state.mid_run,
            changes=_changes(state),
            outputs=state.outputs,
            only_choices=end.only_choices,
            answered_by=None if agent == state.identity.agent else agent,
            rebuilds=end.rebuilds,
            traceback=end.traceback,
        )
    )


def abandon_calls(journal: Appender | CallJournal) -> None:
    """A model call that nobody is listening to may be billed all the same, so it costs its reservation."""
    state = journal.state
    for request in list(state.small_requests.values()):
        journal.add(unanswered(request, ABANDONED, reservation(request)))
    if state.request is not None:
        journal.add(e.ModelFailed(fault="abandoned", message=ABANDONED, **reservation(state.request)))


def unanswered(request: e.SmallModelRequested, why: str, charge: Charge) -> e.SmallModelFailed:
    return e.SmallModelFailed(purpose=request.purpose, key=request.key, job=request.job, text=why, **charge)


def reservation(request: e.Reserved) -> Charge:
    """The charge for a call that reported no usage."""
    return Charge(tokens=request.tokens, usd=request.usd, estimated=True)


def interruption(leg: Leg, cause: str) -> Finished:
    """What the model is told of a leg that gave no result."""
    if leg.effect is None:
        return finished(leg, "skipped", f"Not run: {cause} first.")
    if leg.is_paused and leg.pause and leg.pause.then == "start":
        return finished(leg, "declined", f"Not run: {cause} first.")
    if leg.effect != "write":
        return finished(leg, "interrupted", f"No result: {cause} before the tool answered.")
    return finished(
        leg,
        "unknown",
        f"Outcome unknown: {cause} before the tool answered. It may or may not have taken effect. "
        "Do not repeat it. Check, or tell the person.",
    )


def child_result(leg: Leg, child: RunState) -> LegFinished:
    """What a sub-agent's ended run gives its parent: its answer, its cost, and what to be careful of."""
    risky, text = child.risky_calls.to_json(), child.answer
    answers = () if child.input_flagged else child.mid_run
    if child.status != "done":
        # A sub-agent that is given the task again starts afresh, and would not know what this one has done.
        made = [
            one.fingerprint for one in child.legs.values() if (one.effect, one.outcome) == ("write", "ok")
        ]
        if made:
            risky["calls_in_doubt"] = sorted({*child.risky_calls.calls_in_doubt, *made})
        why = f"It reached its cap on {child.reason}." if child.reason else f"It was {child.status}."
        why = f"{why} {child.error}" if child.reason and child.error else child.error or why
        text = f"The agent gave no answer. {why}{effects_in_words(child)}"
    return LegFinished(
        leg=leg.id,
        outcome="ok" if child.status == "done" else "error",
        text=text,
        child=child.identity.id,
        usage=child.usage,
        bill=child.bill.unless_implied_by(child.usage),
        # An answer in choices can carry no orders up.
        flags=[flag for flag in child.shared_flags if flag != "injection" or not child.only_choices],
        untrusted=() if child.only_choices else child.untrusted,
        risky_calls=risky,
        changes=_changes(child),
        outputs=child.outputs,
        effects=child.effects(),
        answered=bool(answers),
        answers=answers,
    )


def effects_in_words(state: RunState) -> str:
    """A sentence to follow the news that the run has no answer, or nothing if it changed nothing."""
    made = ", ".join(f"{one['tool']} ({one['outcome']})" for one in state.effects())
    return f" Before that it called: {made}." if made else ""


def _changes(state: RunState) -> list[list[str]]:
    return [[path, kind] for path, kind in state.changes.items()]
