"""How the retry of a workflow takes over the steps that the earlier run finished."""

from dataclasses import replace

from rondel.core import entries as e
from rondel.core import places
from rondel.core.history import Recording
from rondel.core.journal import Journal
from rondel.ring.legs import results
from rondel.ring.policy import Policy
from rondel.ring.starting import copies


def take_over(journal: Journal, source: Recording, policy: Policy) -> None:
    """A `write` whose outcome is unknown is not run again until a person says that it did not happen."""
    then = source.state
    again = places.to_do_again(then)
    latest = {places.step_at(leg.id): leg for leg in then.legs.values()}
    in_doubt = {places.step_at(leg.id) for leg in then.legs.values() if leg.outcome == "unknown"} & again
    left_out = {id for id in then.legs if places.step_at(id) in again - in_doubt}
    left_out |= {latest[place].id for place in in_doubt if latest[place].outcome != "unknown"}
    outdated = {places.FAILED_AT, *places.following(then.notes, again)}
    for entry in source.entries:
        match entry:
            case e.FlowNoted() if entry.place not in outdated:
                journal.add(replace(entry, copied=True))
            case e.StepAsked() | e.LegStarted() | e.LegFinished() if entry.leg in left_out:
                pass
            case e.StepAsked():
                journal.add(replace(entry, budget=None, copied=True))
            case e.LegStarted() if journal.state.legs[entry.leg].effect is None:
                journal.add(e.LegStarted(leg=entry.leg, tool=entry.tool, effect=entry.effect, copied=True))
            case e.LegFinished():
                result = copies.with_own_images(copies.as_recorded(entry, source))
                kept = replace(result.entry, changes=entry.changes, effects=entry.effects, copied=True)
                results.finish(journal, result._replace(entry=kept), policy, None)
    for place in in_doubt:
        journal.add(e.FlowNoted(place=f"{place}?ask", value=True))
