"""Replaces patterns in a stream, with the same result wherever the stream is cut.

A decision at one position is made only when no further text could change it. Every pattern has a
greatest length, so little is ever held and time is linear. What has no greatest length is matched
by its beginning, and its `tail` is then dropped piece by piece.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

# The n of an escaped line break is not part of a word.
_WORD_START = r"(?<![A-Za-z0-9](?<!\\[nrt]))"
_BEHIND = 2
_SLICE = 4096

_ATOM = r"\[(?:\\.|[^\]\\])+\]|\\.|[^()|]"
_PIECE = re.compile(
    rf"(?P<look>\(\?<?!(?:{_ATOM})\))|(?P<open>\((?:\?i?:)?)|(?P<bar>\|)"
    rf"|(?:(?P<close>\))|(?P<atom>{_ATOM}))(?P<times>(?:\?|\{{(?P<least>\d+)(?:,\d+)?\}})\+?)?",
    re.S,
)


def _or_cut_short(pattern: str) -> str:
    """A pattern for what `pattern` matches, and for any beginning of that at the end of the text."""
    pieces = []
    first, firsts = True, [True]  # whether nothing has been consumed: here, and where each group opened
    for piece in _PIECE.finditer(pattern):
        source = piece[0]
        if piece["open"]:
            firsts.append(first)
            source = "(?:" if source == "(" else source
        elif piece["bar"]:
            first = firsts[-1]
        elif piece["close"]:
            firsts.pop()
            first = False
        elif atom := piece["atom"]:
            least = int(piece["least"] or 0) if piece["times"] else 1
            if least > 1:
                source = rf"(?:{source}|{atom}{{{int(first)},{least}}}+\Z)"
            elif least and not first:
                source = rf"(?:{source}|\Z)"
            first = False
        pieces.append(source)
    return "".join(pieces)


@dataclass(frozen=True, eq=False)
class Shape:
    """One kind of text. Its pattern repeats only by `?` and `{m,n}`, and looks around only for the
    absence of one character: behind at its start, ahead at its end."""

    pattern: str
    check: Callable[[str], object] | None = None
    tail: "Shapes | None" = None
    starts_word: bool = True

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(f"{_WORD_START * self.starts_word}(?:{self.pattern})")

    def at(self, text: str, position: int) -> re.Match[str] | None:
        match = self.regex.match(text, position)
        if match and self.check and not self.check(match[match.lastindex or 0]):
            return None
        return match


class Shapes:
    """Shapes that are looked for together. At one position, the earlier one wins."""

    def __init__(self, *shapes: Shape) -> None:
        self.each = shapes

    @cached_property
    def possible(self) -> re.Pattern[str]:
        words = "|".join(_or_cut_short(shape.pattern) for shape in self.each if shape.starts_word)
        others = [_or_cut_short(shape.pattern) for shape in self.each if not shape.starts_word]
        return re.compile("|".join([f"{_WORD_START}(?:{words})", *others] if words else others))

    def spans(self, text: str, at: int = 0, stop: int | None = None) -> Iterator[tuple[int, int]]:
        """The places, in a whole text, of the matches that begin from `at` to `stop`."""
        stop = len(text) if stop is None else min(stop, len(text))
        while at < stop and (found := self.possible.search(text, at, stop)):
            at = found.start() + 1
            for shape in self.each:
                # Most shapes fail here, and the call to `at` would cost more than the match.
                if shape.regex.match(text, at - 1) and (match := shape.at(text, at - 1)):
                    start, end = match.span(match.lastindex or 0)
                    while shape.tail and (piece := shape.tail.each[0].at(text, end)):
                        end = piece.end()
                    yield start, end
                    at = end
                    break


def run_of(characters: str) -> Shapes:
    return Shapes(Shape(characters + "{1,256}+", starts_word=False))


class Scanner:
    """One pass over one stream. `replace` gives the new text for a match and where the old text ends,
    or None to leave it."""

    def __init__(self, shapes: Shapes) -> None:
        self._shapes = shapes
        self._behind = "\n" * _BEHIND
        self._held = ""
        self._tail: Shapes | None = None

    def replace(self, shape: Shape, match: re.Match[str]) -> tuple[str, int] | None:
        raise NotImplementedError

    def feed(self, chunk: str) -> str:
        if len(chunk) > _SLICE:
            return "".join([self.feed(chunk[at : at + _SLICE]) for at in range(0, len(chunk), _SLICE)])
        text = self._behind + self._held + chunk
        if self._held or self._tail or self._shapes.possible.search(text, _BEHIND):
            return self._scan(text, more=True)
        self._behind = text[-_BEHIND:]
        return chunk

    def close(self, chunk: str = "") -> str:
        ready = self.feed(chunk)
        return ready + self._scan(self._behind + self._held, more=False) if self._held else ready

    def _scan(self, text: str, *, more: bool) -> str:
        out = []
        at = _BEHIND
        while at < len(text):
            if self._tail:
                if more and self._tail.possible.fullmatch(text, at):
                    break
                if piece := self._tail.each[0].at(text, at):
                    text = text[:at] + text[piece.end() :]
                else:
                    self._tail = None
                continue
            found = self._shapes.possible.search(text, at)
            at = found.start() if found else len(text)
            if not found or (more and self._shapes.possible.fullmatch(text, at)):
                break
            for shape in self._shapes.each:
                if (match := shape.at(text, at)) and (replaced := self.replace(shape, match)):
                    new, end = replaced
                    out.append(text[_BEHIND:at] + new)
                    if end == match.end() and new != match[0]:
                        self._tail = shape.tail
                    # What follows is judged beside the new text, as its reader will see it.
                    text = (text[:at] + (new or match[0]))[-_BEHIND:] + text[end:]
                    at = _BEHIND
                    break
            else:
                at += 1
        self._behind, self._held = text[at - _BEHIND : at], text[at:]
        return "".join(out) + text[_BEHIND:at]


class Redactor(Scanner):
    """Puts a placeholder for each match, or for its group if it has one."""

    def __init__(self, shapes: Shapes, placeholder: str, found: Callable[[str], bool]) -> None:
        super().__init__(shapes)
        self._placeholder = placeholder
        self._found = found  # told of each match; False keeps it

    def replace(self, shape: Shape, match: re.Match[str]) -> tuple[str, int] | None:
        start, end = match.span(match.lastindex or 0)
        text = match.string
        if not self._found(text[start:end]):
            return match[0], match.end()
        return text[match.start() : start] + self._placeholder + text[end : match.end()], match.end()
