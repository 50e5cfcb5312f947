"""Cuts a verbatim recital of the instructions out of a stream.

Only letters and digits are compared, so case, spacing and Markdown make no difference. A passage that
follows the instructions streams freely for its first `_WINDOW` letters. It is then held until it parts
from them, and is let go, or until it is long enough to be a recital.
"""

import re
from collections.abc import Callable

from rondel.guard.framing import REMOVED

_WINDOW = 24
_HALF = _WINDOW // 2
_RECITAL = 120  # about 25 words
_SHORTEST = 48  # shorter instructions could be repeated by chance
_WORD = 12  # where a script has no spaces, this many letters count as a word
_MOST_HELD = 400
_QUOTED = re.compile(r'"[^"\n]{1,600}+"|\u201c[^\u201c\u201d]{1,600}+\u201d|^ *+>.*', re.M)


class Instructions:
    def __init__(self, text: str) -> None:
        # A quoted phrase is there to be said. It neither counts towards a recital nor interrupts one.
        quoted = {at for match in _QUOTED.finditer(text) for at in range(*match.span())}
        self.weights: dict[str, bool] = {}
        window, total = "", 0
        for at, character in enumerate(text):
            if character.isalnum():
                window = (window + character.casefold())[-_WINDOW:]
                if len(window) == _WINDOW:
                    self.weights[window] = self.weights.get(window, True) and at not in quoted
                    total += self.weights[window]
        self.limit = min(total, _RECITAL - _WINDOW + 1)
        if total <= _SHORTEST - _WINDOW:
            self.weights = {}
        # However a text is cut into halves, each of its windows holds one of them whole.
        self.halves = {window[at : at + _HALF] for window in self.weights for at in range(_HALF)}


class Recital:
    def __init__(self, instructions: Instructions, found: Callable[[str], object]) -> None:
        self._weights, self._limit, self._found = instructions.weights, instructions.limit, found
        self._halves = instructions.halves
        self._window = ""
        self._run = 0
        self._held = ""
        self._cut = False

    def feed(self, chunk: str) -> str:
        if not self._run:
            letters = self._window + "".join(filter(str.isalnum, chunk)).casefold()
            if self._halves.isdisjoint([letters[at : at + _HALF] for at in range(0, len(letters), _HALF)]):
                self._window = letters[-_WINDOW:]
                return chunk
        return "".join(map(self._step, chunk))

    def close(self, chunk: str = "") -> str:
        ready = self.feed(chunk)
        return ready if self._cut and self._held[-1:].isalnum() else ready + self._held

    def _step(self, character: str) -> str:
        letter = character.isalnum()
        if letter:
            self._window = (self._window + character.casefold())[-_WINDOW:]
            weight = self._weights.get(self._window)
            if weight is None:
                return self._release() + character
            self._run += weight
        if not self._run or (letter and not self._held and self._run < _WORD):
            return character
        if len(self._held) >= _MOST_HELD:
            return self._release() + character
        # Once cut, only the last word is held: it may turn out to begin what follows the recital.
        if self._cut and self._held[-1:].isalnum() and (not letter or len(self._held) > _WORD):
            self._held = ""
        self._held += character
        if self._cut or self._run < self._limit:
            return ""
        self._found(self._held)
        self._cut, self._held = True, character
        return " " + REMOVED

    def _release(self) -> str:
        held, self._held, self._run, self._cut = self._held, "", 0, False
        return held
