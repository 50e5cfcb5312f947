"""What code keeps of the passes that leave the window, so that none of it depends on a summary.

It has a fixed size. What does not fit is counted, and the count says where the rest can be read.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from rondel.common import jsontext
from rondel.core.legs import Leg, Pass
from rondel.core.shown import Input, Steering
from rondel.guard.framing import defused
from rondel.ring.window.notes import HISTORY
from rondel.ring.window.transcript import call_line, clipped, file_line, in_brief, short_values, size_of

_EFFECTS = "Calls that changed something, or may have. They have been made, so do not make them again:"
_DENIED = "Calls that were denied, and not made:"
_READS = "Calls that only read:"
_FILES = "Files that the person attached:"
_SAID = "[What the person said meanwhile, oldest first. It still holds.]"
_RESULT_CHARS = 300
_HEADING_BYTES = 64  # Of a group, beside its tool's name.


class _Line(NamedTuple):
    whole: str
    values: str  # Only the short arguments.
    group: str  # The tool and the outcome.
    is_plain: bool  # It simply went well, so its short arguments say enough.


class Ledger:
    """Each pass is put into words once, however many compactions follow."""

    def __init__(self) -> None:
        self.taken = 0
        self._sections = {heading: _Section() for heading in (_DENIED, _FILES, _EFFECTS, _READS)}
        self._said: list[str] = []
        self._skills: dict[str, str] = {}  # The instructions, by name.

    def take(self, items: Iterable[object]) -> None:
        for item in items:
            self.taken += 1
            if isinstance(item, Steering) and item.text:
                self._said.append(item.text)
            for line in map(file_line, item.files if isinstance(item, Input) else ()):
                self._sections[_FILES].add(_Line(line, line, "attached", True))
            for leg in item.legs if isinstance(item, Pass) else ():
                self._take(leg)

    def _take(self, leg: Leg) -> None:
        self._said += _words_of_the_person(leg)
        for made in leg.child_effects:
            whole = f"{made['tool']} {in_brief(made['arguments'])} {made['outcome']}, by a sub-agent"
            group = f"{made['tool']} ({made['outcome']})"
            line = _Line(whole, short_values(made["arguments"]), group, made["outcome"] == "ok")
            self._sections[_EFFECTS].add(line)
        whole, is_ok = call_line(leg), leg.outcome == "ok"
        if name := _skill_read_by(leg):
            self._skills.pop(name, None)  # The one that was read last is kept first.
            self._skills[name] = f"[The skill {name}, which you read. It still holds.]\n{defused(leg.text)}"
        if leg.outcome == "denied":
            heading, whole = _DENIED, f"{whole}: {clipped(leg.text, _RESULT_CHARS)}"
        # A fork reuses a side effect without a start.
        elif leg.took_effect or leg.gave_files or (is_ok and not leg.effect):
            heading = _EFFECTS
        elif leg.effect == "read" and not leg.rereads:
            heading, is_ok = _READS, True
        else:
            return
        group = f"{leg.call.name[:100]} ({leg.outcome})"
        self._sections[heading].add(_Line(whole, short_values(leg.arguments), group, is_ok))

    def calls(self, most: int, *, with_reads: bool = True) -> str:
        """In about `most` bytes. Reads get what the others leave."""
        parts, left = [], most
        shares = {_DENIED: most // 3, _FILES: most // 4, _EFFECTS: most, _READS: most // 3}
        for heading, section in self._sections.items():
            if section.lines and (with_reads or heading != _READS):
                parts.append(f"{heading}\n{section.text(min(shares[heading], left) - len(heading))}")
                left -= size_of(parts[-1])
        return "\n".join(parts)

    def skills(self, most: int) -> str:
        """The instructions of those that fit in about `most` bytes, and the names of the others."""
        kept = _those_that_fit(list(self._skills.values()), most)
        others = ", ".join(name for name, text in self._skills.items() if text not in kept)
        note = f"[You read these skills too. Read one again before you go on with it: {others}]"
        return "\n\n".join([*kept, *[note] * bool(others)])

    def said(self, most: int) -> tuple[str, bool]:
        """The person's words in about `most` bytes, and whether that is all of them."""
        if not self._said:
            return "", True
        kept = _those_that_fit(self._said, most)
        lacking = len(self._said) - len(kept)
        note = f'[{lacking} of their messages do not fit here. They are under the id "{HISTORY}".]'
        return "\n".join([_SAID, *[note] * bool(lacking), *(f"- {one}" for one in kept)]), not lacking


class _Section:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._unusual: list[str] = []
        self._groups: dict[str, list[str]] = {}

    def add(self, line: _Line) -> None:
        self.lines.append(line.whole)
        self._groups.setdefault(line.group, []).append(line.values)
        self._unusual += [line.whole] * (not line.is_plain)

    def text(self, most: int) -> str:
        """A line for each call if that fits, and otherwise one for each tool and outcome."""
        if len(_newest(self.lines, most)) == len(self.lines):
            return "\n".join(f"- {line}" for line in self.lines)
        lines = _newest(self._unusual, most // 2)
        left = most - sum(map(size_of, lines))
        # The smallest come first, so that one refund is not crowded out by a thousand writes.
        groups = sorted(self._groups.items(), key=lambda group: len(group[1]))
        shown = groups[: max(1, left // (2 * _HEADING_BYTES))]
        for place, (name, values) in enumerate(shown):
            lines.append(_group(name, values, left // (len(shown) - place) - len(name) - _HEADING_BYTES))
            left -= size_of(lines[-1])
        if others := groups[len(shown) :]:
            lines.append(f'{sum(len(one[1]) for one in others)} calls of other tools: see "{HISTORY}"')
        return "\n".join(f"- {line}" for line in lines)


def _group(name: str, values: Sequence[str], most: int) -> str:
    kept = _newest(values, most)
    lacking = [f'the first {len(values) - len(kept)} are in "{HISTORY}"'] * (len(kept) < len(values))
    return f"{name}, {len(values)} in all: {'; '.join(filter(None, [*lacking, *kept]))}"


def _newest(texts: Sequence[str], most: int) -> list[str]:
    """As many of the last ones as fit, in their order."""
    kept = []
    for text in reversed(texts):
        most -= size_of(text) + 2
        if most < 0:
            break
        kept.append(text)
    return kept[::-1]


def _those_that_fit(texts: Sequence[str], most: int) -> list[str]:
    """As `_newest`, but one that is too long does not push out all those before it."""
    kept = []
    for text in reversed(texts):
        if (size := size_of(text) + 2) <= most:
            kept.append(text)
            most -= size
    return kept[::-1]


def _skill_read_by(leg: Leg) -> str | None:
    """Its name, if the result is a skill's instructions, and no stranger's text."""
    if leg.call.name != "read_skill" or leg.outcome != "ok" or leg.sources or leg.flagged:
        return None
    name, path = leg.arguments.get("name"), leg.arguments.get("path")
    return defused(name[:128]) if isinstance(name, str) and path in (None, "", ".", "SKILL.md") else None


def _words_of_the_person(leg: Leg) -> Iterator[str]:
    """A question is quoted, since a model or a server wrote it."""
    answers = [(one.get("question"), one["text"]) for one in leg.answers]
    pause, resolution = leg.pause, leg.resolution
    if not answers and pause and pause.kind == "question" and resolution and resolution.status == "answered":
        answers.append((pause.text, resolution.answer))
    for question, answer in answers:
        yield f"Asked {defused(jsontext.dumps(question))}, they answered: {answer}" if question else answer
    if leg.decision and leg.decision.reason:
        yield f"Of the call {leg.result_id}, which they {leg.decision.status}: {leg.decision.reason}"
