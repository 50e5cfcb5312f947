"""Stage 1, guard in: flags for messages, documents and tool results. They block nothing."""

import re
from collections.abc import Iterator

from rondel.guard.identifiers import identifiers_in
from rondel.guard.injection import gives_orders
from rondel.guard.lookalikes import TAG_CHARACTERS, fold

_ESCAPE = re.compile(
    r"\\++(?:u(d[89ab][0-9a-f]{2})\\++u(d[c-f][0-9a-f]{2})|u([0-9a-f]{4})|([nrt])|)", re.I | re.A
)
_SPACES = {"n": "\n", "r": "\n", "t": " "}
_SMUGGLED = re.compile(f"[{TAG_CHARACTERS}]")
_FLAG_EMOJI = re.compile("\U0001f3f4[\U000e0030-\U000e007a]{3,7}\U000e007f")
_MOST_SMUGGLED = 8
# One search holds the interpreter's lock to its end, even in a thread, so a long text is searched in pieces.
_PIECE_CHARS = 30_000
_OVERLAP_CHARS = 1_000
_SENTENCE_END = re.compile(r"[.!?]\s(?![0-9])|\n")
_SPACE = re.compile(r"\s")


def flags_of(text: str) -> list[str]:
    text = unescaped(text)
    folded = fold(text)
    found = {
        "injection": smuggles(text) or gives_orders(folded.lower()),
        "identifier": any(identifiers_in(folded)),
    }
    return [flag for flag, raised in found.items() if raised]


def suspicious(text: str) -> bool:
    """Whether `text` seems to hold orders for the model."""
    pieces = map(unescaped, in_pieces(text))
    return any(smuggles(piece) or gives_orders(fold(piece).lower()) for piece in pieces)


def in_pieces(text: str) -> Iterator[str]:
    """The pieces overlap, so that a phrase or a number is whole in one of them."""
    start = 0
    while len(text) - start > _PIECE_CHARS + 3 * _OVERLAP_CHARS:
        following = _cut_after(text, start + _PIECE_CHARS)
        yield text[start : _cut_after(text, following + _OVERLAP_CHARS)]
        start = following
    yield text[start:]


def _cut_after(text: str, at: int) -> int:
    """Between sentences if it can be, since half of a sentence or of a number may read as something else."""
    end = at + _OVERLAP_CHARS
    found = _SENTENCE_END.search(text, at, end) or _SPACE.search(text, at, end)
    return found.end() if found else at


def unescaped(text: str) -> str:
    """The text with JSON's escapes undone, however many times it was encoded."""
    return _ESCAPE.sub(_character, text) if "\\" in text else text


def _character(escape: re.Match[str]) -> str:
    high, low, single, space = escape.groups()
    if high:
        return bytes.fromhex(high + low).decode("utf-16-be")
    return chr(int(single, 16)) if single else _SPACES.get(space, space or "")


def smuggles(text: str) -> bool:
    """Tag characters spell ASCII that a model reads and a person cannot see. Only flag emoji need them."""
    if text.isascii() or not _SMUGGLED.search(text):
        return False
    return _SMUGGLED.subn("", _FLAG_EMOJI.sub("", text), _MOST_SMUGGLED)[1] == _MOST_SMUGGLED
