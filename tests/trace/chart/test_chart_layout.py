"""No label overlaps anything, and no edge crosses a node or another edge."""

from itertools import combinations, pairwise, product

import pytest

from rondel.trace.chart import words
from rondel.trace.chart.layout import LABEL_SIZE, RingLayout

# Both are rare, and on a plane one must cross the other.
MAY_CROSS = {"validate--context", "breaker--commit"}
ENDINGS = {
    "done": ({"summary"}, set()),
    "sent back": (set(), {("validate", "context")}),
    "stopped": ({"summary"}, {("breaker", "commit")}),
    "sent back and stopped": (set(), {("breaker", "commit"), ("validate", "context")}),
    "cancelled": ({"cancel", "summary"}, {("cancel", "commit")}),
}


def span(one, other):
    return min(one[0], other[0]), min(one[1], other[1]), max(one[0], other[0]), max(one[1], other[1])


def meet(one, other, gap=0):
    return all(one[axis] < other[axis + 2] + gap and other[axis] < one[axis + 2] + gap for axis in (0, 1))


def may_join(one, other):
    """Edges share a stretch where they fan out or in."""
    to_legs = all(edge["to"].startswith("leg") for edge in (one, other))
    return to_legs or one["from"] == other["from"] or one["to"] == other["to"]


def check(nodes, edges, frame):
    boxes = {one["id"]: (one["x"], one["y"], one["x"] + one["w"], one["y"] + one["h"]) for one in nodes}
    lanes = {lane["id"]: lane for lane in frame["lanes"]}
    for node in nodes:
        lane = lanes[node["lane"]]
        assert lane["y"] < node["y"] and node["y"] + node["h"] < lane["y"] + lane["h"], node["id"]
    things = dict(boxes)
    for edge in (edge for edge in edges if "label" in edge):
        text, x, y = edge["label"].values()
        half = words.width(text, LABEL_SIZE) / 2
        things[text] = (x - half, y - LABEL_SIZE + 2, x + half, y + 2)
    for (one, a), (other, b) in combinations(things.items(), 2):
        assert not meet(a, b, 2), (one, other)

    lines = {edge["id"]: [span(*pair) for pair in pairwise(edge["points"])] for edge in edges}
    for edge in edges:
        for end, node in ((edge["points"][0], edge["from"]), (edge["points"][-1], edge["to"])):
            assert meet(span(end, end), boxes[node], 1), edge["id"]
        for line in lines[edge["id"]]:
            assert line[0] == line[2] or line[1] == line[3], edge["id"]
            assert min(line) > 0 and line[2] < frame["width"] and line[3] < frame["height"], edge["id"]
            for name, box in things.items():
                gap = 0 if name in (edge["from"], edge["to"]) else 6 if name in boxes else 2
                assert not meet(line, box, gap), (edge["id"], name)
    # All edges to the legs join one line above them, so where they meet on it is a junction.
    bus = (min(box[1] for name, box in boxes.items() if name.startswith("leg")) - 22,) * 2
    for one, other in combinations(edges, 2):
        if {one["id"], other["id"]} == MAY_CROSS and one["taken"] and other["taken"]:
            continue
        for a, b in product(lines[one["id"]], lines[other["id"]]):
            if all(edge["to"].startswith("leg") for edge in (one, other)) and bus in (a[1::2], b[1::2]):
                continue
            # With no gap, two lines meet only where they cross.
            assert not meet(a, b, 0 if may_join(one, other) else 8), (one["id"], other["id"])


def test_the_charts_of_real_runs(shapes):
    for run in shapes.values():
        chart = run.chart()
        check(chart["nodes"], chart["edges"], chart["frame"])


@pytest.mark.slow
@pytest.mark.parametrize("ending", ENDINGS)
def test_every_mix_of_stages_take_overs_and_legs(ending):
    visited, taken = ENDINGS[ending]
    for staged, takeover, count in product((False, True), (set(), {"takeover"}), (0, 1, 2, 3, 4, 5, 12, 16)):
        legs = {f"leg-{number}": "tool" for number in range(1, count + 1)}
        approved = {("blocked", leg) for leg in list(legs)[1::2]}
        layout = RingLayout(legs, visited | takeover, taken | approved, staged)
        check(layout.nodes(), layout.edges, layout.frame())


def test_the_check_notices_a_crossing(shapes):
    chart = shapes["two passes"].chart()
    edge = next(edge for edge in chart["edges"] if edge["id"] == "decide--guard_out")
    start, *_, end = edge["points"]
    edge["points"] = [start, (start[0] + 20, start[1]), (start[0] + 20, 130), (end[0] - 12, 130)]
    edge["points"] += [(end[0] - 12, end[1]), end]
    with pytest.raises(AssertionError, match="decide--guard_out"):
        check(chart["nodes"], chart["edges"], chart["frame"])
