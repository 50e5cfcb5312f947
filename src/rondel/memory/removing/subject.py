"""Tells whether a text mentions what a fact is about, by the fact's most telling words.

Telling words are known by their form: names, long numbers and long words, which are rare in any language.
"""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from rondel.embedding import words

_HIRAGANA = "\u3041-\u309f"
_KATAKANA = "\u30a1-\u30fa\u30fc"
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3400-\u9fff\U00020000-\U0003134f"
_LETTER = f"(?:[^\\W_{_HIRAGANA}{_KATAKANA}{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])"
_WORD = re.compile(f"{_LETTER}+")
_RUN = re.compile(f"[{_KATAKANA}]+|[{_UNSPACED}]+")
# Hiragana mostly spells grammar, so it counts only where a text has nothing else.
_KANA_RUN = re.compile(f"[{_HIRAGANA}]+")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05c7\u064b-\u0652]")
_SENTENCE_END = re.compile(r"(?<=[.!?\u061f\u0964])\s+|(?<=[\u3002\uff01\uff1f\n])")

_LONG = 6
_NEARLY_THE_LONGEST = 0.7
_KEYS_PER_MATCH = 6  # A long text has many telling words, and any one of them proves little.
_READ_CHARS = 2_000


class _Topic(NamedTuple):
    keys: list[re.Pattern[str]]
    enough: int  # A text with this many of them may be about it,
    sure: int  # and one with this many is.


class Subject:
    def __init__(self) -> None:
        self._topics: list[_Topic] = []

    def add(self, text: str, *, value: str | None = None, others: str = "", outdated: bool = False) -> None:
        """`others` is what is still remembered, whose words tell less, or nothing if `text` is `outdated`."""
        rest = _folded(others)
        for keys, is_named in ((_keys(value or text), bool(value)), (_keys(text, names_only=True), True)):
            own = [key for key in keys if not key.search(rest)]
            if chosen := own or ([] if outdated or (is_named and not value) else keys):
                enough = 1 + (len(chosen) - 1) // _KEYS_PER_MATCH
                self._topics.append(_Topic(chosen, enough, enough + (len(chosen) > 1 and not is_named)))

    def is_in(self, text: str, *, surely: bool = False) -> bool:
        if not self._topics:
            return False
        text = _folded(text)
        return any(
            sum(bool(key.search(text)) for key in keys) >= (sure if surely else enough)
            for keys, enough, sure in self._topics
        )


def sentences(text: str) -> list[str]:
    return _SENTENCE_END.split(text)


def _folded(text: str) -> str:
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text.casefold()))


def _keys(text: str, *, names_only: bool = False) -> list[re.Pattern[str]]:
    text = unicodedata.normalize("NFKC", text[:_READ_CHARS])
    spaced = [
        (_folded(word), place > 0 and word[0].isupper())
        for sentence in sentences(text)
        for place, word in enumerate(_WORD.findall(sentence))
        if len(word) > (2 if word.isdigit() else 1) and words.terms(word)
    ]
    enough = min(_LONG, _NEARLY_THE_LONGEST * max((len(word) for word, _ in spaced), default=0))
    keys = [
        _with_any_ending(word)
        for word, is_name in spaced
        if is_name or (not names_only and (len(word) >= enough or word.isdigit()))
    ]
    if not names_only:
        keys += _pieces(_RUN.findall(text) or ([] if keys else _KANA_RUN.findall(text)))
    return [re.compile(key) for key in dict.fromkeys(keys)]


def _with_any_ending(word: str) -> str:
    if word.isdigit():
        stem, ending = word, 0
    elif len(word) < _LONG:
        stem, ending = word, int(len(word) > 3)
    else:
        stem = word[: max(_LONG - 1, len(word) - 3)]
        ending = len(word) - len(stem) + 2
    # The stem comes first, so that the search can skip ahead to it.
    return f"{stem}(?<!{_LETTER}{stem}){_LETTER}{{0,{ending}}}(?!{_LETTER})"


def _pieces(runs: Iterable[str]) -> list[str]:
    """Where no spaces part the words, a few characters in a row stand in for one."""
    found = []
    for run in runs:
        size = 2 if run[0] >= "\u3400" else 4 if run[0] < "\u3000" else len(run)
        pieces = [run[at : at + size] for at in range(len(run) - size + 1)]
        # A sentence tends to open with who it is about, which says nothing of its subject.
        found += pieces[1:] if len(pieces) > 2 else pieces or [run] * (len(run) > 1)
    return [re.escape(_folded(piece)) for piece in found]
