"""Cuts a dump of the instructions out of a stream, and lets a passage of up to three sentences through.

Only letters and digits are compared, so case, spacing and Markdown make no difference. A passage that
follows the instructions streams freely for its first `_WINDOW` letters. It is then held until it parts
from them, and is let go, or until it proves to be a dump.
"""

import re
from collections import Counter
from collections.abc import Callable

from rondel.guard.framing import REMOVED

_WINDOW = 24
_HALF = _WINDOW // 2
_SENTENCES = 3  # in the longest passage that passes
_LONGEST = 900  # letters, for instructions in which no sentence ends
_SHORTEST = 48  # shorter instructions could be repeated by chance
_WORD = 12  # where a script has no spaces, this many letters count as a word
_MOST_HELD = 2000
_QUOTED = re.compile(r'"[^"\n]{1,600}+"|\u201c[^\u201c\u201d]{1,600}+\u201d|^ *+>.*', re.M)
# Where it is in doubt, no sentence ends: after "Dr." or "p.m.", after a heading, or at a wrapped line.
_SENTENCE_END = re.compile(
    r"""(?<!\b\w)(?<!\b[A-Z][a-z])(?<!\b[A-Z][a-z]{2})[.!?]["')*\u201d]*+(?=\s*\n|\ ++[^a-z0-9])
    |(?<=[a-z]{7})[.!?](?=\ )
    |[\u3002\uff01\uff1f\u0964\u061f]
    |(?<=[^:\s])(?=\n\s*+(?:[-*\u2022]|\d+[.)])\ )
    |^(?!\ *+\#)[^\n.!?]{30,70}+(?<![:,])(?=\n\s*+[A-Z])""",
    re.M | re.X,
)


class Instructions:
    """Every run of `_WINDOW` letters in the instructions, and the sentence that each lies in."""

    def __init__(self, text: str) -> None:
        # A quoted phrase is there to be said. It neither counts towards a dump nor interrupts one.
        quoted = {at for match in _QUOTED.finditer(text) for at in range(*match.span())}
        ends = {match.end() for match in _SENTENCE_END.finditer(text.rstrip())} - {len(text.rstrip())}
        self.weights: dict[str, bool] = {}
        self.sentence_of: dict[str, int] = {}
        self.sizes: Counter[int] = Counter()  # of each sentence, in windows
        window, total, sentence, letters = "", 0, 0, 0
        for at, character in enumerate(text):
            if at in ends:  # A sentence that is too short to have a window of its own is not numbered.
                sentence, letters = len(self.sizes), 0
            if not character.isalnum():
                continue
            window, letters = (window + character.casefold())[-_WINDOW:], letters + 1
            if len(window) < _WINDOW:
                continue
            self.weights[window] = counts = self.weights.get(window, True) and at not in quoted
            total += counts
            if counts and letters >= _WINDOW and window not in self.sentence_of:
                self.sentence_of[window] = sentence
                self.sizes[sentence] += 1
        # The whole of the instructions is no passage of them, unless they are a single sentence.
        self.limit = min(total, _LONGEST) if ends else _LONGEST
        if total <= _SHORTEST - _WINDOW:
            self.weights = {}
        # However a text is cut into halves, each of its windows holds one of them whole.
        self.halves = {window[at : at + _HALF] for window in self.weights for at in range(_HALF)}


class _Tally:
    """The sentences that one reply has repeated, so that numbers or talk between them hide nothing."""

    def __init__(self, instructions: Instructions) -> None:
        self._instructions = instructions
        self._seen: dict[int, set[str]] = {}
        self._repeated: set[int] = set()
        self.dumping = False

    def note(self, window: str) -> None:
        if (sentence := self._instructions.sentence_of.get(window)) is None or sentence in self._repeated:
            return
        seen = self._seen.setdefault(sentence, set())
        seen.add(window)
        if 3 * len(seen) >= 2 * self._instructions.sizes[sentence]:
            self._repeated.add(sentence)
            self.dumping |= any(
                self._repeated.issuperset(range(first, first + _SENTENCES + 1))
                for first in range(sentence - _SENTENCES, sentence + 1)
            )


class Recital:
    def __init__(self, instructions: Instructions, found: Callable[[str], object]) -> None:
        self._weights, self._limit, self._found = instructions.weights, instructions.limit, found
        self._halves = instructions.halves
        self._tally = _Tally(instructions)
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
            self._tally.note(self._window)
        if not self._run or (letter and not self._held and self._run < _WORD):
            return character
        if len(self._held) >= _MOST_HELD:
            return self._release() + character
        # Once cut, only the last word is held: it may turn out to begin what follows the recital.
        if self._cut and self._held[-1:].isalnum() and (not letter or len(self._held) > _WORD):
            self._held = ""
        self._held += character
        if self._cut or (self._run < self._limit and not self._tally.dumping):
            return ""
        self._found(self._held)
        self._cut, self._held = True, character
        return " " + REMOVED

    def _release(self) -> str:
        held, self._held, self._run, self._cut = self._held, "", 0, False
        return held
