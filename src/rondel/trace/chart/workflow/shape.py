"""A workflow's steps as a tree of cards. Loops and like branches share cards, so any run fits on a page."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rondel.core import places
from rondel.core.legs import Leg

_LONGEST_UNFOLDED = 8  # Of the calls in one branch.
_MOST_IN_A_BRANCH = 24
_MOST_BRANCHES = 4
_DEEPEST = 3


class Stop(NamedTuple):
    """One thing that happened: a step, the approval before it, or the start or the end of a `gather`."""

    kind: str
    name: str
    leg: Leg | None = None
    branches: Sequence[list["Stop"]] = ()

    @property
    def key(self) -> tuple[str, str]:
        return self.kind, self.name

    def legs(self) -> Iterator[Leg]:
        yield from filter(None, [self.leg])
        yield from (leg for branch in self.branches for stop in branch for leg in stop.legs())


@dataclass(eq=False)
class Card:
    id: str
    title: str
    stops: list[tuple[Stop, list[str]]] = field(default_factory=list)  # Each with the cards that led to it.
    branches: list[list["Card"]] = field(default_factory=list)
    join: "Card | None" = None  # Where a gather's branches meet.

    @property
    def exit(self) -> "Card":
        return self.join or self


def stops_of(legs: Iterable[Leg], approved: set[str]) -> list[Stop]:
    """`approved` names the legs that were put to a person."""
    return _sequence([([*map(int, places.step_at(leg.id).split("."))], leg) for leg in legs], 0, approved)


def _sequence(legs: list[tuple[list[int], Leg]], depth: int, approved: set[str]) -> list[Stop]:
    stops = []
    for call in _grouped(legs, depth):
        if len(call[0][0]) > depth + 1 and depth < 2 * _DEEPEST:
            branches = [_sequence(one, depth + 2, approved) for one in _grouped(call, depth + 1)]
            stops.append(Stop("gather", "", None, branches))
            continue
        for _, leg in call:
            assert leg.step
            stops += [Stop("approval", leg.step.name, leg)] * (leg.id in approved)
            stops.append(
                Stop({"tool": "step", "run": "agent"}.get(leg.step.kind, leg.step.kind), leg.step.name, leg)
            )
    return stops


def _grouped(legs: list[tuple[list[int], Leg]], depth: int) -> list[list[tuple[list[int], Leg]]]:
    groups: dict[int, list[tuple[list[int], Leg]]] = {}
    for one in legs:
        groups.setdefault(one[0][depth], []).append(one)
    return [groups[number] for number in sorted(groups)]


class Cards:
    def __init__(self) -> None:
        self.all: list[Card] = []

    def lay(self, rounds: Sequence[tuple[list[Stop], str]]) -> tuple[list[Card], list[str]]:
        """The cards of one branch, and the card on which each round through it ends.

        Each of `rounds` is its stops, and the card that it comes from.
        """
        column: list[Card] = []
        known: dict[object, Card] = {}
        is_folded = any(len(stops) > _LONGEST_UNFOLDED for stops, _ in rounds)
        ends = []
        for stops, source in rounds:
            seen, before = Counter[object](), None
            for stop in stops:
                seen[stop.key] += not is_folded
                if (key := (stop.key, seen[stop.key])) not in known and len(column) >= _MOST_IN_A_BRANCH:
                    key = ("step", ""), 0
                    stop = stop._replace(kind="step", leg=next(stop.legs()), branches=())
                if key not in known:
                    known[key] = self._new(stop.kind, stop.name if key[0] == stop.key else "other steps")
                    column.insert(column.index(before) + 1 if before else 0, known[key])
                before = known[key]
                before.stops.append((stop, [source]))
                source = before.exit.id
            ends.append(source)
        for card in column:
            if card.join:
                self._branch(card, card.join)
        return column, ends

    def _branch(self, card: Card, join: Card) -> None:
        """Many branches share a column with those that begin alike."""
        is_few = all(len(stop.branches) <= _MOST_BRANCHES for stop, _ in card.stops)
        columns: dict[object, list[tuple[list[Stop], int]]] = {}
        for visit, (stop, _) in enumerate(card.stops):
            join.stops.append((stop._replace(kind="join"), []))
            for number, branch in enumerate(stop.branches):
                key: object = number if is_few else branch[0].name
                if key not in columns and len(columns) == _MOST_BRANCHES:
                    key = next(reversed(columns))
                columns.setdefault(key, []).append((branch, visit))
        for rounds in columns.values():
            column, ends = self.lay([(branch, card.id) for branch, _ in rounds])
            card.branches.append(column)
            for (_, visit), end in zip(rounds, ends, strict=True):
                sources = join.stops[visit][1]
                sources += [end] * (end not in sources)

    def _new(self, kind: str, name: str) -> Card:
        self.all.append(card := Card(f"{kind}-{len(self.all) + 1}", name))
        if kind == "gather":
            card.join = self._new("join", "")
        return card
