"""Stage 6, pack: what a turn is told about its person and the world, under a token budget."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, tzinfo
from itertools import zip_longest
from typing import Literal
from zoneinfo import ZoneInfo

from rondel.common.jsontext import well_formed
from rondel.core.attachments import whereabouts
from rondel.core.entries import Json
from rondel.guard import framing

_BYTES_PER_TOKEN = 3
_LINE_CHARS = 400  # so that one long value cannot crowd out the rest
_LEAST_BYTES = 200  # less of an item than this is not worth its marker
_MORE = "..."
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# As they are shown. The date and the tone have no heading.
_SECTIONS = ("", framing.PROFILE, framing.HOT, framing.MEMORIES, framing.KNOWLEDGE, framing.PENDING)


@dataclass(frozen=True)
class Item:
    kind: Literal["memory", "knowledge"]
    id: str
    text: str
    score: float
    at: float | None = None
    source: str | None = None
    why: Mapping[str, float] = field(default_factory=dict)
    untrusted: str | None = None  # Its source, where it is a stranger's text.


@dataclass(frozen=True)
class Pack:
    text: str
    registry: dict[str, Item]  # by marker, such as "M1"
    left_out: list[Item]
    shortened: list[Item]
    crowded_out: list[Item]  # Those of `left_out` that had a slot, and did not fit in the budget.


def pack(
    *,
    profile: Mapping[str, str],
    hot: Sequence[str],
    tone: str | None,
    memories: Sequence[Item],
    knowledge: Sequence[Item],
    pending: Sequence[str] = (),
    now: float | None,
    zone: tzinfo | None = UTC,
    memory_slots: int = 3,
    knowledge_slots: int = 2,
    tokens: int = 1500,
) -> Pack:
    """Items come best first, and hot preferences newest first. With no `zone`, times are the machine's.

    The budget goes to pending calls, the date, the tone, the profile, hot preferences, and then to
    memories and knowledge by turns. An item that is too long for its share is shortened.
    """
    draft = _Draft(tokens * _BYTES_PER_TOKEN)
    for call in pending:
        draft.add(framing.PENDING, f"- {_line(call)}")
    if now is not None:
        draft.add("", _today(now, zone))
    if tone and tone.strip():
        draft.add("", f"{framing.TONE} {_line(tone, 4 * _LINE_CHARS)}")
    for key, value in profile.items():
        draft.add(framing.PROFILE, f"- {_line(f'{key}: {value}')}")
    for preference in filter(str.strip, hot):
        draft.add(framing.HOT, f"- {_line(preference)}")

    slotted = zip_longest(_best(memories, memory_slots), _best(knowledge, knowledge_slots))
    items = [item for pair in slotted for item in pair if item]
    bodies = [_body(item, draft.budget, zone) for item in items]
    share = _share([_size(body) for body in bodies], draft.room_for(items))
    for item, body in zip(items, bodies, strict=True):
        draft.add_item(item, _shortened(body, share))

    shown = {id(item) for item in draft.registry.values()}
    left_out = [item for item in (*memories, *knowledge) if id(item) not in shown]
    shortened = [item for item, body in zip(items, bodies, strict=True) if _size(body) > share]
    crowded_out = [item for item in items if id(item) not in shown]
    return Pack(draft.text(), draft.registry, left_out, shortened, crowded_out)


def attached(name: str, text: str, *, cites: bool = True) -> str:
    name = f"{framing.FILE_NAME} {_line(name)}"
    return framing.framed(framing.DOCUMENT, framing.ABOUT_DOCUMENT, _data(f"{name}\n\n{text}", cites))


def about_file(file: Json, *, cites: bool) -> str:
    """A document's text, and where an agent with a workspace finds the file."""
    text = attached(file["name"] or "unnamed", file["text"], cites=cites) if file.get("text") else ""
    return f"{text}\n{_data(whereabouts(file), cites=False)}".lstrip() if "path" in file else text


def noted(text: str, *, cites: bool) -> str:
    """AGENTS.md is no part of the instructions, since whoever talks to the agent may have had it written."""
    return framing.framed(framing.CONTEXT, framing.ABOUT_NOTES, _data(text, cites))


def summarised(text: str, *, cites: bool = True) -> str:
    return framing.framed(framing.SUMMARY, framing.ABOUT_SUMMARY, _data(text, cites))


class _Draft:
    def __init__(self, budget: int) -> None:
        self.budget = budget
        self.registry: dict[str, Item] = {}
        self._lines: dict[str, list[str]] = {heading: [] for heading in _SECTIONS}
        self._left = budget - _size(framing.framed(framing.CONTEXT, framing.ABOUT_CONTEXT))

    def add(self, heading: str, line: str, *, extra: int = 0) -> bool:
        cost = _size(line) + 1 + self._opening(heading) + extra
        if cost > self._left:
            return False
        self._left -= cost
        self._lines[heading].append(line)
        return True

    def add_item(self, item: Item, body: str) -> None:
        heading = _heading(item)
        marker = f"{item.kind[0].upper()}{len(self._lines[heading]) + 1}"
        if self.add(heading, f"[{marker}] {body}", extra=0 if self.registry else _size(_cite(marker)) + 1):
            self.registry[marker] = item

    def room_for(self, items: Sequence[Item]) -> int:
        """The bytes that are left for the items' own text."""
        headings = sum(self._opening(heading) for heading in set(map(_heading, items)))
        return self._left - headings - _size(_cite("M1")) - 1 - len(items) * len("[M100] \n")

    def text(self) -> str:
        lines = [line for heading, own in self._lines.items() if own for line in (heading, *own) if line]
        if self.registry:
            lines.append(_cite(next(iter(self.registry))))
        return framing.framed(framing.CONTEXT, framing.ABOUT_CONTEXT, *lines) if lines else ""

    def _opening(self, heading: str) -> int:
        return _size(heading) + 1 if heading and not self._lines[heading] else 0


def _best(items: Sequence[Item], slots: int) -> list[Item]:
    return [item for item in items if item.text.strip()][: max(0, slots)]


def _heading(item: Item) -> str:
    return framing.MEMORIES if item.kind == "memory" else framing.KNOWLEDGE


def _cite(marker: str) -> str:
    return f"{framing.CITE} [{marker}]."


def _today(now: float, zone: tzinfo | None) -> str:
    local = datetime.fromtimestamp(now, UTC).astimezone(zone)
    name = zone.key if isinstance(zone, ZoneInfo) else local.tzname()
    offset = f"{local:%z}"
    where = name if name == "UTC" else f"{name}, UTC{offset[:3]}:{offset[3:5]}"
    return f"{framing.TODAY} {_DAYS[local.weekday()]}, {local:%Y-%m-%d, %H:%M} ({where})."


def _body(item: Item, most: int, zone: tzinfo | None) -> str:
    label = _day(item.at, zone) if item.kind == "memory" else _line(item.source or "", 120)
    # Later lines are quoted, so that none can stand as a line of the pack's own.
    text = "\n> ".join(line.rstrip() for line in item.text.strip()[:most].splitlines() if line.strip())
    return _data(f"({label}) {text}" if label else text)


def _day(at: float | None, zone: tzinfo | None) -> str:
    try:
        return "" if at is None else datetime.fromtimestamp(at, zone).date().isoformat()
    except (OverflowError, OSError, ValueError):
        return ""


def _share(sizes: list[int], room: int) -> int:
    """The most that one item may take. Short ones stay whole, and long ones split the rest evenly."""
    for count, size in zip(range(len(sizes), 0, -1), sorted(sizes), strict=True):
        if size * count > room:
            return max(room // count, _LEAST_BYTES)
        room -= size
    return max(sizes, default=0)


def _shortened(text: str, most: int) -> str:
    if _size(text) <= most:
        return text
    kept = text.encode()[: most - len(_MORE)].decode(errors="ignore")
    whole_words = kept.rpartition(" ")[0]  # half a number would be another number
    return (whole_words if len(whole_words) > len(kept) - 40 else kept) + _MORE


def _line(text: str, most: int = _LINE_CHARS) -> str:
    line = " ".join(text.split())
    return _data(line if len(line) <= most else line[:most] + _MORE)


def _data(text: str, cites: bool = True) -> str:
    return framing.defused(well_formed(text), cites=cites)


def _size(text: str) -> int:
    return len(text.encode())
