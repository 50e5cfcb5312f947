"""Citation markers in a stream."""

import re
from collections.abc import Callable

from rondel.guard.sieve import Shape, Shapes, Sieve

_MARKER = "[MKT][0-9]{1,6}+"
_LIST = rf"\[ ?{_MARKER}(?:(?: ?[,;-] ?(?:and )?| and | ){_MARKER}){{0,40}} ?\]"
_MORE = f"(?:{_LIST}){{0,8}}"
_TICKS = Shape("`{1,16}+", starts_word=False)
_IN_PROSE = Shapes(Shape(_LIST + _MORE, starts_word=False), _TICKS)
# A marker that leaves no trace takes the space before it along.
_WITH_SPACE = Shapes(Shape(f" {_LIST}{_MORE}", starts_word=False), *_IN_PROSE.each)
_IN_SPAN = Shapes(_TICKS, Shape(r"\n", starts_word=False))
_IN_BLOCK = Shapes(_TICKS)
_GLUED = re.compile(r"[A-Za-z0-9_]\[[^MK\]]+\]")


class Citations(Sieve):
    """Keeps the markers that `keep` accepts. Where none is left of a list, `gap` stands."""

    def __init__(self, keep: Callable[[str], bool], gap: str = "") -> None:
        self._prose = _IN_PROSE if gap else _WITH_SPACE
        super().__init__(self._prose)
        self._keep, self._gap = keep, gap
        self._ticks = 0

    def replace(self, shape: Shape, match: re.Match[str]) -> tuple[str, int]:
        text, old, end = match.string, match[0], match.end()
        if old[-1] != "]":
            self._follow_code(old)
            return old, end
        if _GLUED.match(text, match.start() - 1):  # List[T1]
            return old, end
        new = re.sub(_LIST, self._kept, old.lstrip()) or self._gap
        spaced = old[0] == " " and (new or text[end : end + 1].isalnum())
        return " " + new if spaced else new, end

    def _kept(self, listed: re.Match[str]) -> str:
        markers = re.findall(_MARKER, listed[0])
        kept = [marker for marker in markers if self._keep(marker)]
        if kept == markers:
            return listed[0]
        return f"[{', '.join(kept)}]" if kept else ""

    def _follow_code(self, ticks: str) -> None:
        if not self._ticks:
            self._ticks = len(ticks)
            self._shapes = _IN_BLOCK if self._ticks >= 3 else _IN_SPAN
        elif ticks == "\n" or len(ticks) >= self._ticks:
            self._ticks, self._shapes = 0, self._prose
