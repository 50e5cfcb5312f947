"""Where a workflow's cards go: a branch runs down the page, and a gather's branches stand side by side."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from rondel.trace.chart.layout import Box, Point, by_x, by_y, edge_id
from rondel.trace.chart.workflow.shape import Card

_W, _H = 216, 54
_DOWN, _ACROSS = 32, 28
_LEAST_WIDTH, _MARGIN = 1000, 28
_LOOP = 12  # The space between the edges that pass beside a column.
_MOST_LOOPS = 4  # Further edges share the tracks of these.


class WorkflowLayout:
    def __init__(self, column: Sequence[Card]) -> None:
        self.boxes: dict[str, Box] = {}
        # For each card, the right side of its column's widest card.
        self._sides: dict[str, int] = {}
        self._forks: set[tuple[str, str]] = set()  # The edges that go straight down, or to and from a branch.
        self.width = max(_LEAST_WIDTH, self._width(column) + 2 * _MARGIN)
        self.height = self._place(column, self.width // 2, _MARGIN) - _DOWN + _MARGIN
        self._loops = 0

    def _inner_width(self, column: Sequence[Card]) -> int:
        return max(
            max(_W, sum(self._width(one) + _ACROSS for one in card.branches) - _ACROSS) for card in column
        )

    def _width(self, column: Sequence[Card]) -> int:
        above = {card.id: before.exit.id for before, card in pairwise(column)}
        own = {card.exit.id for card in column}
        has_loops = any(
            source in own and source != above.get(card.id)
            for card in column
            for _, sources in card.stops
            for source in sources
        )
        return self._inner_width(column) + 2 * _LOOP * _MOST_LOOPS * has_loops

    def _place(self, column: Sequence[Card], middle: int, y: int) -> int:
        """Gives where the next card would go."""
        side = middle + self._inner_width(column) // 2
        self._forks |= {(one.exit.id, other.id) for one, other in pairwise(column)}
        for card in column:
            self.boxes[card.id], y = Box(middle - _W // 2, y, _W, _H), y + _H + _DOWN
            self._sides[card.id] = self._sides[card.exit.id] = side
            if card.join:
                widths = [*map(self._width, card.branches)]
                left, top = middle - (sum(widths) + _ACROSS * (len(widths) - 1)) // 2, y + 8
                for branch, width in zip(card.branches, widths, strict=True):
                    y = max(y, self._place(branch, left + width // 2, top) + 8)
                    left += width + _ACROSS
                    self._forks |= {(card.id, branch[0].id), (branch[-1].exit.id, card.join.id)}
                self.boxes[card.join.id], y = Box(middle - _W // 2, y, _W, _H), y + _H + _DOWN
        return y

    def edge(self, source: str, target: str) -> dict[str, Any]:
        one, other = self.boxes[source], self.boxes[target]
        edge = {"id": edge_id(source, target), "from": source, "to": target, "tone": "main", "taken": True}
        points: list[Point]
        if (source, target) in self._forks:
            points = by_y(one.bottom(), other.y - _DOWN // 2 - 4, other.top())
            points = points[::3] if one.x == other.x else points
        else:
            # A branch may begin or end in the middle of the column that it shares with others.
            x = min(self._sides[source], self._sides[target]) + _LOOP * (1 + self._loops % _MOST_LOOPS)
            self._loops += 1
            points = by_x(one.right(12), x, other.right(-6))
            if target.startswith("join"):
                points = [one.right(12), *by_y((x, one.right(12)[1]), other.y - 20, other.top())]
            elif source.startswith("gather"):
                points = [*by_y(one.bottom(), one.y + _H + 20, (x, other.right(-6)[1])), other.right(-6)]
            edge |= {"kind": "return"} if other.y <= one.y else {}
        return edge | {"points": points}
