"""What a chat client's next message needs to know of the runs before it."""

from typing import NamedTuple

from rondel.core.entries import ApprovalRequested, LegPaused, LegResumed, RunEnded, RunSteered
from rondel.core.state import RunState, taken_back
from rondel.core.withheld import as_shown, without
from rondel.store.journals import journal, runs
from rondel.store.journals.runs import Where
from rondel.store.journals.threads import history, withheld
from rondel.store.transaction import Transaction


class Conduct(NamedTuple):
    """What it would mean to do a run a second time, or to go on from it."""

    acted: bool  # It has changed something, or may have, or a person has denied one of its calls.
    asked: bool  # It has asked for an approval.
    was_told_more: bool  # The person has since answered its question, or steered it.
    schema: object  # That its sender asked for.
    last_at: float
    holds_history: bool  # Earlier messages came with it, which its thread does not show until it is a turn.


def conduct(tx: Transaction, id: str) -> Conduct:
    run = runs.find(tx, Where(id))
    state = RunState.fold(run.identity, entries := journal.read(tx, run))
    under_way = any(leg.effect not in (None, "read") for leg in state.open_legs)
    was_denied = any(leg.decision and leg.decision.status == "denied" for leg in state.legs.values())
    questions = {one.wait for one in entries if isinstance(one, LegPaused) and one.kind == "question"}
    return Conduct(
        acted=bool(state.effects()) or under_way or was_denied,
        asked=any(isinstance(entry, ApprovalRequested) for entry in entries),
        was_told_more=any(
            isinstance(one, RunSteered) or (isinstance(one, LegResumed) and one.wait in questions)
            for one in entries
        ),
        schema=state.terms.schema,
        last_at=next((one.at for one in entries if isinstance(one, RunEnded)), entries[-1].at),
        holds_history=bool(state.kept_history) and not (state.ended and state.passes),
    )


def up_to(tx: Transaction, id: str) -> list[RunState]:
    """The run after the turns that came before it, without what was forgotten or taken back."""
    run = runs.find(tx, Where(id))
    state = journal.fold(tx, run)
    before = range(state.shown.turns.stop) if state.started else range(history.unfolded(tx, run).stop)
    earlier = as_shown(history.turns(tx, run, before), withheld.of_turns(tx, run, before))
    turns = [*earlier.values(), without(state, withheld.of_run(tx, run.identity))]
    gone = taken_back(turns) | {turn.retry.of for turn in turns if turn.retry}
    return [turn for turn in turns if turn.input is not None and turn.identity.id not in gone]
