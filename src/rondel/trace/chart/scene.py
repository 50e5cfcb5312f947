"""The drawing, as a tree of SVG elements. The SVG file writes it out, and the player brings it to life."""

from collections import Counter
from typing import Any

from rondel.common.wording import counted
from rondel.core.entries import Json
from rondel.trace.chart import words
from rondel.trace.chart.nodes import PHASES, about, kind_of

# A tag, its attributes, and then its children or its text.
Element = list[Any]

_NOTE_SIZE = 10.5
_BEND = 9
_BLEED = 1000  # The lanes run on to the sides of a wider window.
# Strokes on a grid of 16.
_ICONS = {
    "bolt": "M9 1.5 3.5 9H8l-1 5.5L12.5 7H8z",
    "shield": "M8 1.5 2.5 3.5V8c0 3 2.3 5.3 5.5 6.5C11.2 13.3 13.5 11 13.5 8V3.5z",
    "chat": "M2 3h12v8H7l-3 3v-3H2z",
    "spark": "M8 1.5C8.6 5.5 10.5 7.4 14.5 8 10.5 8.6 8.6 10.5 8 14.5 "
    "7.4 10.5 5.5 8.6 1.5 8 5.5 7.4 7.4 5.5 8 1.5z",
    "store": "M2.5 4a5.5 2.2 0 1 0 11 0 5.5 2.2 0 1 0-11 0v8a5.5 2.2 0 0 0 11 0V4M2.5 8a5.5 2.2 0 0 0 11 0",
    "book": "M8 4C6.5 2.7 4 2.5 1.5 3v9.5C4 12 6.5 12.2 8 13.5 "
    "9.5 12.2 12 12 14.5 12.5V3C12 2.5 9.5 2.7 8 4v9",
    "box": "M8 1.5 2 4.5v7l6 3 6-3v-7zM2 4.5l6 3 6-3M8 7.5v7",
    "swap": "M2 5h11l-3-3M14 11H3l3 3",
    "layers": "M8 2 1.5 5.5 8 9l6.5-3.5zM1.5 10 8 13.5l6.5-3.5",
    "gauge": "M3.2 13a6.3 6.3 0 1 1 9.6 0M8 9.5l2.5-3.5",
    "again": "M13.5 8a5.5 5.5 0 1 1-2-4.2L13.5 5.5M13.5 2v3.5H10",
    "fork": "M8 1.5 14.5 8 8 14.5 1.5 8z",
    "lock": "M3 7h10v7H3zM5 7V5a3 3 0 0 1 6 0v2",
    "person": "M8 2a2.7 2.7 0 1 0 .01 0zM2.5 14c.5-5.5 10.5-5.5 11 0",
    "pen": "M2.5 13.5l.7-3.2L11 2.5 13.5 5l-7.8 7.8zM9.5 4 12 6.5",
    "tool": "M5 4 1.5 8 5 12M11 4l3.5 4-3.5 4",
    "back": "M6 2.5 2.5 6 6 9.5M2.5 6h7a3.7 3.7 0 0 1 0 7.5H7",
    "check": "M2.5 8.5 6 12l7.5-8",
    "clock": "M8 1.7a6.3 6.3 0 1 0 .01 0zM8 4.5V8l2.5 1.7",
    "stop": "M3.5 3.5l9 9M12.5 3.5l-9 9",
}


def element(tag: str, look: str, *children: Element | str, **attributes: Any) -> Element:
    named = {name.replace("_", "-"): value for name, value in attributes.items()}
    return [tag, ({"class": look} if look else {}) | named, *children]


def note_on_card(note: str, node: Json) -> str:
    return words.fitted(note, node["w"] - 18, _NOTE_SIZE)


def tallies(chart: Json) -> tuple[Counter[str], Counter[str]]:
    """Each node's visits, and those of them that call a model."""
    visits, calls = Counter[str](), Counter[str]()
    for visit in chart["details"]:
        for tally in (visits, calls) if visit.get("call") else (visits,):
            tally[visit["node"]] += visit.get("times", 1)
    return visits, calls


def as_it_ends(chart: Json) -> dict[str, Json]:
    """By node: its last visit, with the look that earlier troubles give its card."""
    return {visit["node"]: visit | visit.get("look", {}) for visit in chart["details"]}


def scene(chart: Json) -> list[Element]:
    """As it stands after the last step."""
    latest = as_it_ends(chart)
    visits, calls = tallies(chart)
    edges = chart["edges"]
    return [
        element("g", "rc-back", *(_background(chart) if "lanes" in chart["frame"] else ())),
        # Edges share stretches, so those that are taken lie over all the faint ones.
        element("g", "rc-tracks", *(edge_shape(edge, "rc-track") for edge in edges)),
        element("g", "", *(edge_shape(edge, "rc-edge" + " is-on" * edge["taken"]) for edge in edges)),
        element("g", "", *(_label(edge) for edge in edges if "label" in edge)),
        *(_card(one, latest.get(one["id"]), visits[one["id"]], calls[one["id"]]) for one in chart["nodes"]),
    ]


def _background(chart: Json) -> list[Element]:
    frame, made = chart["frame"], []
    wide = frame["width"] + 2 * _BLEED
    for place, lane in enumerate(frame["lanes"]):
        look, turn = f"rc-lane rc-{lane['id']}", f"translate(21 {lane['y'] + lane['h'] // 2}) rotate(-90)"
        band = element(
            "rect", "rc-band" + " is-odd" * (place % 2), x=-_BLEED, y=lane["y"], width=wide, height=lane["h"]
        )
        rule = element("path", "rc-rule", d=f"M{-_BLEED} {lane['y']}h{wide}")
        made.append(element("g", look, band, rule, element("text", "", lane["label"], transform=turn)))
    for number, (phase, x) in enumerate(frame["phases"].items(), 1):
        made.append(element("text", "rc-phase", f"{number}  {PHASES[phase]}", x=x, y=19))
    x, y, w, h = frame["ring"].values()
    made.append(element("rect", "rc-ring", x=x, y=y, width=w, height=h, rx=18))
    made.append(element("text", "rc-ring-name", "The ring", x=x + w - 112, y=y + 17))
    return made


def edge_shape(edge: Json, look: str) -> Element:
    points = edge["points"]
    (x, y), (dx, dy) = points[-1], _heading(points[-2], points[-1])
    path = "M{} {}".format(*points[0])
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        bend = min(_BEND, _length(before, corner) // 2, _length(corner, after) // 2)
        (ix, iy), (ox, oy), (cx, cy) = _heading(before, corner), _heading(corner, after), corner
        path += f"L{cx - ix * bend} {cy - iy * bend}Q{cx} {cy} {cx + ox * bend} {cy + oy * bend}"
    bx, by = x - 8 * dx, y - 8 * dy
    return element(
        "g",
        " ".join([look, *(f"is-{edge[key]}" for key in ("tone", "kind") if key in edge)]),
        element("path", "rc-line", d=f"{path}L{bx} {by}"),
        element(
            "path",
            "rc-head",
            d=f"M{x - dx} {y - dy}L{bx - 4 * dy} {by - 4 * dx}L{bx + 4 * dy} {by + 4 * dx}z",
        ),
        data_edge=edge["id"],
    )


def _heading(start: list[int], end: list[int]) -> tuple[int, int]:
    return (end[0] > start[0]) - (end[0] < start[0]), (end[1] > start[1]) - (end[1] < start[1])


def _length(start: list[int], end: list[int]) -> int:
    return abs(end[0] - start[0]) + abs(end[1] - start[1])


def _label(edge: Json) -> Element:
    label, look = edge["label"], "rc-label" + " is-on" * edge["taken"]
    return element("text", look, label["text"], x=label["x"], y=label["y"], data_edge=edge["id"])


def _card(node: Json, visit: Json | None, visits: int, calls: int) -> Element:
    kind, w, h = kind_of(node["id"]), node["w"], node["h"]
    is_leg = (kind == "leg" and visit is not None) or kind in ("step", "agent")
    title = (
        words.fitted(node["title"].partition(" #")[0], w - 38, 11.5, mono=True) if is_leg else node["title"]
    )
    tally = counted(calls, "call") if calls else f"×{visits:,}" if visits > 1 else ""  # noqa: RUF001
    pill = 12 + 6 * len(tally)
    return element(
        "g",
        f"rc-node rc-{node['lane']}" + " is-call" * bool(calls),
        element("rect", "rc-halo", x=-4, y=-4, width=w + 8, height=h + 8, rx=14),
        element("rect", "rc-card", width=w, height=h, rx=10),
        element("path", "rc-icon", d=_ICONS[about(node["id"]).icon], transform="translate(10 11) scale(.94)"),
        element("text", "rc-title" + " is-code" * is_leg, title, x=31, y=23),
        element("text", "rc-note", visit["card"] if visit else "", x=11, y=42),
        element(
            "g",
            "rc-tally" + " is-on" * bool(tally),
            element("rect", "", x=-pill, width=pill, height=16, rx=8),
            element("text", "", tally, x=-pill // 2, y=11.5),
            transform=f"translate({w + 6} -8)",
        ),
        transform=f"translate({node['x']} {node['y']})",
        data_node=node["id"],
        data_tone=visit["tone"] if visit else "idle",
    )
