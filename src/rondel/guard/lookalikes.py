"""Text as a reader sees it: look-alikes become ASCII, and accents and invisible characters go."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache

# Those that Unicode's own normalisation leaves alone, written as escapes because they cannot be told apart.
_LIKE = {
    "A": "\u0391\u0410\u13aa\ua4ee", "B": "\u0392\u0412\u13f4\ua4d0", "C": "\u0421\u03f9\u13df\ua4da",
    "D": "\u13a0\ua4d3", "E": "\u0395\u0415\u13ac\ua4f0", "G": "\u050c\u13c0\ua4d6",
    "H": "\u0397\u041d\u13bb\ua4e7", "I": "\u0399\u0406\u04c0\ua4f2", "J": "\u0408\u13ab\ua4d9",
    "K": "\u039a\u041a\u13e6\ua4d7\u2c94", "L": "\u13de\ua4e1", "M": "\u039c\u041c\u03fa\u13b7\ua4df\u2c98",
    "N": "\u039d\ua4e0", "O": "\u039f\u041e\u0555\ua4f3", "P": "\u03a1\u0420\u13e2\ua4d1",
    "R": "\u13a1\u13d2\ua4e3", "S": "\u0405\u13da\ua4e2", "T": "\u03a4\u0422\u13a2\ua4d4\u2ca6",
    "X": "\u03a7\u0425\ua4eb", "Y": "\u03a5\u0423\u04ae\ua4ec", "Z": "\u0396\u13c3\ua4dc",
    "a": "\u03b1\u0430\u0251", "c": "\u0441\u03f2", "d": "\u0501", "e": "\u0435\u03b5\u04bd",
    "g": "\u0261\u0581", "h": "\u04bb\u0570", "i": "\u0456\u03b9\u0131\u0269", "j": "\u0458\u03f3",
    "k": "\u043a\u03ba", "l": "\u04cf\u01c0", "m": "\u043c", "n": "\u0578\u03b7\u043f",
    "o": "\u043e\u03bf\u0585\u03c3", "p": "\u0440\u03c1", "q": "\u051b", "r": "\u0433", "s": "\u0455",
    "t": "\u0442\u03c4", "u": "\u03c5\u057d", "v": "\u03bd\u0475", "w": "\u051d\u0461",
    "x": "\u0445\u03c7", "y": "\u0443\u04af\u03b3",
    "<": "\u2039\u3008\u27e8\u02c2\u1438\u276c\u276e\u2770\u29fc",
    ">": "\u203a\u3009\u27e9\u02c3\u1433\u276d\u276f\u2771\u29fd",
    "[": "\u3010\u3014\u3016\u3018\u301a\u27e6\u2045\u2772\u298b",
    "]": "\u3011\u3015\u3017\u3019\u301b\u27e7\u2046\u2773\u298c",
    "/": "\u2044\u2215\u29f8\u2571", "|": "\u2223\u2502", ":": "\u02d0\u2236\ua789\u0589\u05c3",
    "'": "\u2018\u2019\u02bc", '"': "\u201c\u201d", "-": "\u2010\u2012\u2013\u2014\u2212",
    "": "\u115f\u1160\u2800",
}  # fmt: skip
_PLAIN = {like: plain for plain, likes in _LIKE.items() for like in likes}
_NAMED = re.compile(r"(?:LATIN (?:\w+ )?LETTER(?: SMALL CAPITAL)?|NEGATIVE \w+ LATIN CAPITAL LETTER) (\w)\b")
_UNUSUAL = re.compile(r"[^\t-\r -~]{1,4096}")  # Other threads get a turn between two matches.
_CONTROLS = dict.fromkeys([*range(9), *range(14, 32), 127])

TAG_CHARACTERS = "\U000e0000-\U000e007f"
# Joiners and direction marks are left out: several scripts, and emoji, need them.
_HIDDEN = re.compile(f"[\u200b\u202a-\u202e\u2060-\u2064\ufeff{TAG_CHARACTERS}\U000e0100-\U000e01ef]")


@lru_cache(maxsize=8192)
def _plain(character: str) -> str:
    if character in _PLAIN:
        return _PLAIN[character]
    if (parts := unicodedata.normalize("NFKD", character)) != character:
        return "".join(map(_plain, parts))
    if character.isascii():
        return character.translate(_CONTROLS)
    if character.isspace():
        return "\n"
    kind = unicodedata.category(character)
    if kind in ("Mn", "Me", "Cf", "Cc", "Cs") or "\U000e0000" <= character <= "\U000e0fff":
        return ""
    if kind == "Nd":
        return str(unicodedata.digit(character))
    if named := _NAMED.match(unicodedata.name(character, "")):
        return named[1].lower() if kind == "Ll" and "CAPITAL" not in named[0] else named[1]
    return character


def fold(text: str) -> str:
    if text.isascii():
        return text if text.isprintable() else text.translate(_CONTROLS)
    return _UNUSUAL.sub(lambda run: "".join(map(_plain, run[0])), text)


def without_hidden(text: str) -> str:
    return text if text.isascii() else _HIDDEN.sub("", text)


def rewritten(text: str, edits: Callable[[str], Iterable[tuple[int, int, str]]]) -> str:
    """Applies to `text` the edits (start, end, new text) that are found in its folded form."""
    folded = fold(text)
    found = sorted(edits(folded))
    if not found:
        return text
    places = _Places(text, same=folded == text)
    out, done = [], 0
    for start, end, new in found:
        if start >= places.folded:
            out += [text[done : places.of(start)], new]
        done = max(done, places.of(end - 1) + 1)
    return "".join(out) + text[done:]


class _Places:
    """Walks forward through a text and its folded form together."""

    def __init__(self, text: str, *, same: bool) -> None:
        self._text, self._same = text, same
        self._read = 0
        self.folded = 0

    def of(self, position: int) -> int:
        if self._same:
            self._read = self.folded = max(self.folded, position + 1)
        while self.folded <= position:
            self.folded += len(fold(self._text[self._read]))
            self._read += 1
        return self._read - 1
