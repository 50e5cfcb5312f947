"""Where each node and edge goes. Every run is drawn on the same map, so a reader learns it once.

interface   trigger                                        cancel      reply
runtime     rewrite    pack        context  breaker  model     validate    commit
            session                return   retry    decide                write-back
policy      guard in   take-over   revise   blocked  gate      guard out
tools                  searches    legs, in rows                           learned, summary
"""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from rondel.trace.chart import words
from rondel.trace.chart.nodes import KINDS, LANES, described

Point = tuple[int, int]

_W, _H = 128, 54
_GAP, _WIDE_GAP = 42, 56
_LEFT, _RIGHT = 66, 32
_LANE_TOPS = (30, 124, 362, 488)
_USER, _UPPER, _LOWER, _POLICY, _TOOLS = 50, 186, 282, 400, 530
_LEG_ROW, _LEGS_IN_A_ROW = 108, 4
_EXTRA = _W + _GAP
_PORT = 32  # From the middle of a side to its second port.
LABEL_SIZE = 10


class Box(NamedTuple):
    x: int
    y: int
    w: int = _W
    h: int = _H

    def top(self, off: int = 0) -> Point:
        return self.x + self.w // 2 + off, self.y

    def bottom(self, off: int = 0) -> Point:
        return self.x + self.w // 2 + off, self.y + self.h

    def left(self, off: int = 0) -> Point:
        return self.x, self.y + self.h // 2 + off

    def right(self, off: int = 0) -> Point:
        return self.x + self.w, self.y + self.h // 2 + off


def by_x(start: Point, x: int, end: Point) -> list[Point]:
    return [start, (x, start[1]), (x, end[1]), end]


def by_y(start: Point, y: int, end: Point) -> list[Point]:
    return [start, (start[0], y), (end[0], y), end]


def edge_id(source: str, target: str) -> str:
    return f"{source}--{target}"


class RingLayout:
    """`visited` and `taken` decide only which of the rare nodes and edges are drawn."""

    def __init__(
        self,
        legs: Mapping[str, str],
        visited: Collection[str],
        taken: Collection[tuple[str, str]],
        has_pack: bool,
    ) -> None:
        self._taken, self._legs = taken, dict(legs) or {"leg-1": KINDS["leg"].title}
        second = _W + _GAP if has_pack or "takeover" in visited else 0
        ring = _LEFT + second + _W + _WIDE_GAP
        end = ring + 3 * _W + 2 * _GAP + _WIDE_GAP
        self._x = (
            _LEFT,
            _LEFT + second,
            ring,
            ring + _W + _GAP,
            ring + 2 * (_W + _GAP),
            end,
            end + _W + _GAP,
        )
        self.boxes = self._place(visited, has_pack)
        self.edges: list[dict[str, Any]] = []
        self.width = self._x[6] + _W + _RIGHT
        self.height = max(box.y + box.h for box in self.boxes.values()) + 40
        self._intake()
        self._ring()
        self._fan()
        self._exit()

    def _place(self, visited: Collection[str], has_pack: bool) -> dict[str, Box]:
        second = _TOOLS + _H + 16
        places = {
            "trigger": (0, _USER),
            "guard_in": (0, _POLICY),
            "session": (0, _LOWER if has_pack else _UPPER),
            "rewrite": (0, _UPPER),
            "memory": (1, _TOOLS),
            "knowledge": (1, second),
            "pack": (1, _UPPER),
            "takeover": (1, _POLICY),
            "context": (2, _UPPER),
            "breaker": (3, _UPPER),
            "model": (4, _UPPER),
            "retry": (3, _LOWER),
            "decide": (4, _LOWER),
            "gate": (4, _POLICY),
            "blocked": (3, _POLICY),
            "revise": (2, _POLICY),
            "return": (2, _LOWER),
            "guard_out": (5, _POLICY),
            "validate": (5, _UPPER),
            "cancel": (5, _USER),
            "commit": (6, _UPPER),
            "reply": (6, _USER),
            "write_back": (6, _LOWER),
            "learned": (6, _TOOLS),
            "summary": (6, second),
        }
        absent = {"takeover", "cancel", "summary"} - set(visited)
        absent |= set() if has_pack else {"rewrite", "memory", "knowledge", "pack"}
        boxes: dict[str, Box] = {}
        for node in KINDS:
            if node == "leg":
                boxes |= self._place_legs()
            elif node not in absent:
                boxes[node] = Box(self._x[places[node][0]], places[node][1])
        # Their lane has room, and their words say what the run was about.
        boxes["trigger"] = Box(_LEFT, _USER, _W + _EXTRA)
        if "cancel" not in boxes:
            boxes["reply"] = Box(self._x[6] - _EXTRA, _USER, _W + _EXTRA)
        return boxes

    def _place_legs(self) -> dict[str, Box]:
        across = min(len(self._legs), _LEGS_IN_A_ROW)
        room = self._x[5 if across > 2 else 4] + _W - self._x[2]
        width = min(200, (room - 14 * (across - 1)) // across // 2 * 2)
        left = self._x[2] + (room - across * (width + 14) + 14) // 2
        # Blocked is left of the gate, so the legs that it lets through come first.
        order = sorted(self._legs, key=lambda leg: ("blocked", leg) not in self._taken)
        return {
            node: Box(left + place % across * (width + 14), _TOOLS + place // across * _LEG_ROW, width)
            for place, node in enumerate(order)
        }

    def _add(self, source: str, target: str, points: list[Point], **look: Any) -> None:
        """`label` is its text and the middle of its baseline."""
        corners = [point for place, point in enumerate(points) if not place or point != points[place - 1]]
        edge = {"id": edge_id(source, target), "from": source, "to": target, "points": corners}
        if label := look.pop("label", None):
            text, x, y = label
            look["label"] = {"text": text, "x": round(x), "y": y}
        self.edges.append(edge | {"tone": "main", "taken": (source, target) in self._taken} | look)

    def _join(self, source: str, target: str, label: str = "", **look: Any) -> None:
        """A straight edge between neighbours."""
        one, other = self.boxes[source], self.boxes[target]
        if one.y == other.y:
            start, end = (one.right(), other.left()) if one.x < other.x else (one.left(), other.right())
            place = label, (start[0] + end[0]) / 2, start[1] - 8
        else:
            start, end = (one.bottom(), other.top()) if one.y < other.y else (one.top(), other.bottom())
            place = _beside(label, start[0], max(start[1], end[1]) - 18)
        self._add(source, target, [start, end], label=label and place, **look)

    def _intake(self) -> None:
        at, x = self.boxes, self._x
        self._add("trigger", "guard_in", by_x(at["trigger"].left(), x[0] - 20, at["guard_in"].left()))
        self._join("guard_in", "session")
        if "takeover" in at:
            way = by_x(at["takeover"].right(), x[2] - 38, at["context"].left(16))
            self._add("takeover", "context", way, tone="error")
        if "pack" not in at:
            return self._join("session", "context")
        self._join("session", "rewrite")
        self._join("rewrite", "pack")
        for search in ("memory", "knowledge"):
            self._add("rewrite", search, by_x(at["rewrite"].right(), x[1] - 26, at[search].left()))
            way = by_x(at[search].right(), x[1] + _W + 14, (x[1] + _W // 2, _TOOLS - 22))
            if "takeover" in at:
                way += by_x(way.pop(), x[1] - 13, (x[1] + _W // 2, _POLICY - 20))[1:]
            self._add(search, "pack", [*way, at["pack"].bottom()])
        return self._join("pack", "context")

    def _ring(self) -> None:
        at = self.boxes
        self._join("context", "breaker")
        self._join("breaker", "model")
        self._join("model", "decide")
        failed = by_y(at["model"].bottom(-_PORT), _LOWER - 22, at["retry"].top(_PORT))
        self._add("model", "retry", failed, tone="error", label=("failed", self._x[4] - 21, _LOWER - 28))
        self._join("retry", "breaker", tone="error", kind="return")
        self._join("decide", "gate", "tool calls")
        self._join("gate", "blocked", "ask", tone="security")
        self._join("blocked", "revise", "deny", tone="security")
        refused = by_y(at["gate"].top(-_PORT), _POLICY - 20, at["revise"].top(_PORT))
        label = "refused", at["blocked"].top()[0], _POLICY - 25
        self._add("gate", "revise", refused, tone="security", label=label)
        self._join("revise", "return", tone="security")
        self._join("return", "context", "next pass", kind="return")

    def _fan(self) -> None:
        """Two combs with their teeth between each other's, so that no edge crosses another."""
        at, bus = self.boxes, _TOOLS - 22
        spine = self._x[5] + _W + 16
        approved = [leg for leg in self._legs if ("blocked", leg) in self._taken] or ["leg-1"]
        for source, tone, word, legs in (
            ("gate", "main", "allow", list(self._legs)),
            ("blocked", "security", "approve", approved),
        ):
            start = at[source].bottom()
            labelled = next((leg for leg in legs if (source, leg) in self._taken), legs[0])
            for leg in legs:
                end = at[leg].top()
                way = by_y(start, bus, end)
                if end[1] > _TOOLS:
                    way = [start, *by_x((start[0], bus), spine, (end[0], end[1] - 22)), end]
                elif abs(end[0] - start[0]) < _PORT:  # Too near for two bends.
                    way = [start, (start[0], end[1])]
                label = leg == labelled and _beside(word, start[0], start[1] + 21)
                self._add(source, leg, way, tone=tone, label=label)
        for leg in self._legs:
            x, y = start = at[leg].bottom()
            self._add(leg, "return", [start, *by_x((x, y + 16), self._x[2] - 24, at["return"].left())])

    def _exit(self) -> None:
        at, x, taken = self.boxes, self._x, self._taken
        final = by_x(at["decide"].right(), x[5] - 24, at["guard_out"].left())
        self._add("decide", "guard_out", final, label=_beside("answer", x[5] - 24, _LOWER + _H))
        self._join("guard_out", "validate")
        self._join("validate", "commit")
        self._add("commit", "reply", [at["commit"].top(), (at["commit"].top()[0], _USER + _H)])
        self._join("commit", "write_back", kind="async")
        self._join("write_back", "learned", kind="async")
        # These two would cross, so each is drawn only if the other has no better claim.
        halted = ("breaker", "commit") in taken
        if ("validate", "context") in taken or not halted:
            way = by_y(at["validate"].top(), _UPPER - 38, at["context"].top())
            label = "sent back", at["breaker"].top(-_W // 2)[0], _UPPER - 44
            self._add("validate", "context", way, tone="error", kind="return", label=label)
        if halted:
            way = by_y(at["breaker"].top(), _UPPER - 50, at["commit"].top(-_PORT))
            self._add("breaker", "commit", way, tone="error", label=("stop", x[6] - 21, _UPPER - 36))
        if "cancel" in at:
            way = by_y(at["cancel"].bottom(_PORT), _UPPER - 52, at["commit"].top(-_PORT))
            self._add("cancel", "commit", way, tone="error")
        if "summary" in at:
            way = by_x(at["commit"].right(), x[6] + _W + 18, at["summary"].right())
            self._add("commit", "summary", way, kind="async")
        if ("guard_in", "commit") in taken:
            start = at["guard_in"].bottom()
            way = [start, *by_x((start[0], self.height - 12), x[6] + _W + 18, at["commit"].right())]
            self._add(
                "guard_in", "commit", way, tone="error", label=_beside("refused", start[0], start[1] + 21)
            )

    def nodes(self) -> list[dict[str, Any]]:
        made = []
        for node, box in self.boxes.items():
            phase = "intake" if box.x < self._x[2] else "plan" if box.x < self._x[5] else "report"
            phase = "report" if node in self._legs else phase
            made.append(described(node, self._legs.get(node), phase) | box._asdict())
        return made

    def frame(self) -> dict[str, Any]:
        """What lies behind the nodes."""
        x, ends = self._x, (*_LANE_TOPS[1:], self.height)
        return {
            "width": self.width,
            "height": self.height,
            "lanes": [
                {"id": id, "label": label, "y": top, "h": end - top}
                for (id, label), top, end in zip(LANES.items(), _LANE_TOPS, ends, strict=True)
            ],
            "phases": {"intake": x[0], "plan": x[2], "report": x[5]},
            "ring": Box(x[2] - 12, _UPPER - 28, x[4] + _W - x[2] + 24, _LOWER + _H - _UPPER + 40)._asdict(),
        }


def _beside(text: str, x: int, y: int) -> tuple[str, float, int]:
    return text, x + 8 + words.width(text, LABEL_SIZE) / 2, y
