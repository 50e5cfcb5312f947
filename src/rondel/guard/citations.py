"""Citation markers in a stream."""

import re
import unicodedata
from collections.abc import Callable

from rondel.guard.scanner import Scanner, Shape, Shapes

_OPEN = "[\\[\uff3b\u3010\u3014\u3016]"
_CLOSE = "[\\]\uff3d\u3011\u3015\u3017]"
_NUMBER = "[0-9\uff10-\uff19]{1,6}+"
_MARKER = f"[MKT\uff2d\uff2b\uff34]{_NUMBER}"
_BETWEEN = "(?: ?[,;\uff0c\uff1b\u3001\u2013-] ?(?:and )?| and | )"
_MARKERS = f"{_MARKER}(?:{_BETWEEN}{_MARKER}){{0,40}}"
# Some models add a place in the source after a dagger.
_PLACE = "(?:\u2020[^\\]\u3011\\n]{0,60}+)?"
_LIST = (
    rf"(?:\[\[{_MARKERS}\]\]|\\\[{_MARKERS}\\\]|\[\*\*{_MARKERS}\*\*\]"
    rf"|{_OPEN}[ ^]?{_MARKERS}{_PLACE} ?{_CLOSE})"
)
# Ordinary text has these forms too, as in "vitamin (K2)". They can count as citations, but are never edited.
_LOOSE = Shape(
    f"[(\uff08](?:[A-Za-z]{{1,12}}+: ?)?{_MARKERS}[)\uff09]"
    f"|{_OPEN}(?:[A-Za-z]{{1,12}}+:? {_MARKERS}|[mkt]{_NUMBER}){_CLOSE}",
    starts_word=False,
)
_MORE = f"(?:{_LIST}){{0,8}}"
_TICKS = Shape("`{1,16}+", starts_word=False)
_LINE_END = Shape(r"\n", starts_word=False)
_STRICT = Shape(_LIST + _MORE, starts_word=False)
_IN_PROSE = Shapes(_STRICT, _LOOSE, _TICKS)
# A marker that is removed whole takes the space before it along.
_WITH_SPACE = Shapes(Shape(f" {_LIST}{_MORE}", starts_word=False), _STRICT, _TICKS)
_IN_SPAN = Shapes(_TICKS, _LINE_END)
_IN_BLOCK = Shapes(_TICKS)
_GLUED = re.compile(r"[A-Za-z0-9_]\[[^MK\]]+\]")


def _named(listed: str) -> list[str]:
    listed = unicodedata.normalize("NFKC", listed.partition("\u2020")[0]).upper()
    return re.findall(r"\b[MKT][0-9]+", listed)


def markers_in(text: str) -> set[str]:
    return {marker for listed in re.findall(_LIST, text) for marker in _named(listed)}


def loose_markers_in(text: str) -> set[str]:
    return {marker for listed in _LOOSE.regex.findall(text) for marker in _named(listed)}


class Citations(Scanner):
    """Keeps the markers that `keep` accepts. Where none is left of a list, `gap` stands.

    With a `gap`, `loose` is told of each marker in a form that ordinary text has too.
    """

    def __init__(
        self, keep: Callable[[str], bool], gap: str = "", loose: Callable[[str], object] = bool
    ) -> None:
        self._prose = _IN_PROSE if gap else _WITH_SPACE
        super().__init__(self._prose)
        self._keep, self._gap, self._loose = keep, gap, loose
        self._ticks = 0

    def replace(self, shape: Shape, match: re.Match[str]) -> tuple[str, int]:
        text, old, end = match.string, match[0], match.end()
        if shape is _TICKS or shape is _LINE_END:
            self._follow_code(old)
            return old, end
        if _GLUED.match(text, match.start() - 1, end):  # List[T1]
            return old, end
        if shape is _LOOSE:
            for marker in _named(old):
                self._loose(marker)
            return old, end
        new = re.sub(_LIST, self._kept, old.lstrip()) or self._gap
        spaced = old[0] == " " and (new or text[end : end + 1].isalnum())
        return " " + new if spaced else new, end

    def _kept(self, listed: re.Match[str]) -> str:
        markers = _named(listed[0])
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
