"""A workflow's step is known by its place in the order of calls.

The function's own calls are 1, 2, 3. If the third is a `gather`, the calls of its second branch are 3.2.1,
3.2.2 and so on. So no place depends on which step finishes first. What belongs to a step has its place and
a suffix: 4?1 asks whether step 4 took effect, and 4?2 is that step once more.
"""

from collections.abc import Iterable, Iterator

from rondel.common.errors import Conflict
from rondel.core.state import RunState

SEED = "0?seed"
FAILED_AT = "0?failed"  # A note of the step whose error ended the run.


def step_at(place: str) -> str:
    return place.partition("?")[0]


def turns_of(place: str) -> Iterator[tuple[str, int]]:
    """Each branch that leads to the place, from the function down, with the number of its call there."""
    parts = step_at(place).split(".")
    return ((".".join(parts[:depth]), int(parts[depth])) for depth in range(0, len(parts), 2))


def following(places: Iterable[str], earlier: Iterable[str]) -> list[str]:
    """The places that the function can reach only once one of the earlier ones has finished."""
    first: dict[str, int] = {}
    for branch, number in (turn for place in earlier for turn in turns_of(place)):
        first[branch] = min(number, first.get(branch, number))
    return [one for one in places if any(n > first.get(branch, n) for branch, n in turns_of(one))]


def to_do_again(state: RunState) -> set[str]:
    """The steps that a retry asks for afresh. Raises Conflict if the function has made up for its failure."""
    latest = {step_at(leg.id): leg for leg in state.legs.values()}
    failed_at = state.notes.get(FAILED_AT)
    since = following(latest, [failed_at]) if failed_at else []
    if acted := [latest[one] for one in since if latest[one].took_effect or latest[one].child_effects]:
        raise Conflict(
            f"The run {state.identity.id} cannot be tried again: after step {failed_at} failed, it called "
            f"{acted[0].call.name}, which may have undone earlier steps. Start a new run."
        )
    last: dict[str, int] = {}
    for branch, number in (turn for place in latest.keys() - since for turn in turns_of(place)):
        last[branch] = max(number, last.get(branch, number))
    # A failure that the function has gone on from stays as it was.
    unfinished = (place for place, leg in latest.items() if leg.outcome != "ok" and place not in since)
    return {*since, *(one for one in unfinished if all(n == last[branch] for branch, n in turns_of(one)))}
