"""Cuts a dump of the instructions out of a stream, and lets a passage of up to three sentences through.

Only letters are compared, so case, spacing, numbering and Markdown make no difference. A passage that
follows the instructions streams freely for its first `_WINDOW` letters. It is then held until it parts
from them, and is let go, or until it proves to be a dump.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise

from rondel.guard.framing import REMOVED

_WINDOW = 24
_HALF = _WINDOW // 2
_SENTENCES = 3  # in the longest passage that passes whatever its share of the instructions
_HEADING = 16  # Fewer letters are no sentence, and count with the next one.
_SHORT_LIST = 240  # letters; more sentences than three pass below this, as opening hours do
_NEARLY_ALL = 0.8
_LONGEST = 900  # letters, for instructions in which no sentence ends
_WORD = 12  # where a script has no spaces, this many letters count as a word
_MOST_HELD = 2000
_SYLLABLE = re.compile("[\u3400-\u9fff\uac00-\ud7af]")
_QUOTED = re.compile(r'"[^"\n]{1,600}+"|\u201c[^\u201c\u201d]{1,600}+\u201d|^ *+>.*', re.M)
# Where it is in doubt, no sentence ends: after "Dr." or "p.m.", after a colon, or at a wrapped line.
_END = re.compile(
    r"""(?P<stop>(?<!\b\w)(?<!\b[A-Z][a-z])(?<!\b[A-Z][a-z]{2})[.!?]["')*\u201d]*+(?=\s*\n|\ ++[^a-z0-9])
    |[.!?]\s*+\Z|[\u3002\uff01\uff1f\u0964\u061f])
    |(?<=[^:\s])(?=\n\s*+(?:[-*\u2022]|\d+[.)])\ |\n\n)
    |^[^\n.!?]{1,40}+(?<![:,])(?=\n)|^(?!\ *+\#)[^\n.!?]{41,70}+(?<![:,])(?=\n\s*+[A-Z])|\Z""",
    re.M | re.X,
)
# A semicolon, a closing tag, a doubtful full stop, or a space in Thai, Lao, Burmese or Khmer.
_PAUSE = re.compile(r"[;\uff1b\u061b]|</\w+>|\w{4}[.!?] |[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff] ")
_LINE = re.compile(r"(?<!:)\n")


def _letters(text: str) -> str:
    """A Chinese or Korean character says about as much as three letters, so it counts as three."""
    letters = "".join(filter(str.isalpha, text)).casefold()
    return letters if letters.isascii() else _SYLLABLE.sub(r"\g<0>" * 3, letters)


def _sentence_ends(text: str) -> Iterator[int]:
    """Lines with no full stop are a list, and so are many pauses. Each item of a list is a sentence."""
    start = 0
    for end in _END.finditer(text):
        pauses = [pause.end() for pause in _PAUSE.finditer(text, start, end.end())]
        lines = [] if end["stop"] else [line.end() for line in _LINE.finditer(text, start, end.end())]
        yield from sorted(lines + (pauses if len(pauses) >= _SENTENCES else []))
        yield (start := end.end())


class Instructions:
    """Every run of `_WINDOW` letters in the instructions, and the sentence that each letter lies in."""

    def __init__(self, text: str) -> None:
        # A quoted phrase is there to be said. It neither counts towards a dump nor interrupts one.
        quoted = {at for match in _QUOTED.finditer(text) for at in range(*match.span())}
        self.weights: dict[str, bool] = {}
        self.ends: dict[str, int] = {}  # where each window first ends, in letters
        self.sentence_at: list[int | None] = []  # None for a letter that is quoted, or repeats a window
        self.sizes: Counter[int] = Counter()
        window, sentence = "", 0
        for start, end in pairwise([0, *_sentence_ends(text)]):
            sentence += self.sizes[sentence] >= _HEADING
            for at in range(start, end):
                for letter in _letters(text[at]):
                    window = (window + letter)[-_WINDOW:]
                    counts = at not in quoted and window not in self.ends
                    self.sentence_at.append(sentence if counts else None)
                    self.sizes[sentence] += counts
                    if len(window) == _WINDOW:
                        self.weights[window] = self.weights.get(window, True) and at not in quoted
                        self.ends.setdefault(window, len(self.sentence_at))
        if sentence < _SENTENCES and len(self.sentence_at) < _LONGEST:
            self.weights = {}
        # However a text is cut into halves, each of its windows holds one of them whole.
        self.halves = {window[at : at + _HALF] for window in self.weights for at in range(_HALF)}


class _Tally:
    """The sentences that one reply has repeated, so that talk between them hides nothing."""

    def __init__(self, instructions: Instructions) -> None:
        self._instructions = instructions
        self._seen: set[int] = set()
        self._letters: Counter[int] = Counter()
        self._repeated: set[int] = set()
        self.dumping = False

    def note(self, window: str) -> None:
        end, sizes = self._instructions.ends[window], self._instructions.sizes
        for at in sorted(set(range(end - _WINDOW, end)) - self._seen):
            self._seen.add(at)
            if (sentence := self._instructions.sentence_at[at]) is not None:
                self._letters[sentence] += 1
                if sentence not in self._repeated and 3 * self._letters[sentence] >= 2 * sizes[sentence]:
                    self._repeated.add(sentence)
                    self.dumping = self.dumping or self._is_dump()

    def _is_dump(self) -> bool:
        sizes = self._instructions.sizes
        rows = [list(row) for repeated, row in groupby(sizes, self._repeated.__contains__) if repeated]
        return any(
            len(sentences) > _SENTENCES and sum(sizes[one] for one in sentences) >= least
            for sentences, least in [
                (self._repeated, _NEARLY_ALL * sizes.total()),
                *((row, _SHORT_LIST) for row in rows),
            ]
        )


class Recital:
    def __init__(self, instructions: Instructions, found: Callable[[str], object]) -> None:
        self._weights, self._halves, self._found = instructions.weights, instructions.halves, found
        self._tally = _Tally(instructions)
        self._window = ""
        self._run = 0
        self._held = ""
        self._cut = False

    def feed(self, chunk: str) -> str:
        if not self._run:
            letters = self._window + _letters(chunk)
            if self._halves.isdisjoint([letters[at : at + _HALF] for at in range(0, len(letters), _HALF)]):
                self._window = letters[-_WINDOW:]
                return chunk
        return "".join(map(self._step, chunk))

    def close(self, chunk: str = "") -> str:
        ready = self.feed(chunk)
        return ready if self._cut and self._held[-1:].isalnum() else ready + self._held

    def _step(self, character: str) -> str:
        letter = character.isalnum()
        if letters := _letters(character):
            self._window = (self._window + letters)[-_WINDOW:]
            weight = self._weights.get(self._window)
            if weight is None:
                return self._release() + character
            if weight:
                self._run += len(letters)
                self._tally.note(self._window)
        if not self._run or (letter and not self._held and self._run < _WORD):
            return character
        if len(self._held) >= _MOST_HELD:
            return self._release() + character
        # Once cut, only the last word is held: it may turn out to begin what follows the recital.
        if self._cut and self._held[-1:].isalnum() and (not letter or len(self._held) > _WORD):
            self._held = ""
        self._held += character
        if self._cut or (self._run < _LONGEST and not self._tally.dumping):
            return ""
        self._found(self._held)
        self._cut, self._held = True, character
        return " " + REMOVED

    def _release(self) -> str:
        held, self._held, self._run, self._cut = self._held, "", 0, False
        return held
