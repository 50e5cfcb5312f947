"""Compares texts by their words, in any script, to check the small model's replies."""

import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

QUESTION_MARKS = ("?", "\uff1f", "؟")

# Chinese, Japanese and Thai put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0eff\u3041-\u30fa\u30fc\u3400-\u9fff"
# Python's \w leaves out accents that are typed apart, and the vowel signs of the Indic scripts.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])+")
_ACCENT = re.compile("[\u0300-\u036f]")
_STEM_LETTERS = 4


class Word(NamedTuple):
    bare: str  # In lower case, with no accents.
    start: int
    stop: int


def plain(text: str) -> str:
    """Equal for two texts that differ only in case, spacing and the final stop."""
    folded = unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'")
    return " ".join(folded.split()).rstrip(".!。")


def placed(text: str) -> list[Word]:
    return [Word(_bare(found[0]), *found.span()) for found in _WORD.finditer(text)]


def words(text: str) -> list[str]:
    return [_bare(word) for word in _WORD.findall(text)]


def _bare(word: str) -> str:
    if word.isascii():
        return word.lower()
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", word.casefold())))


def stems(text: str) -> set[str]:
    """The starts of its words, which most endings leave alone. A number stays whole."""
    return {word[:_STEM_LETTERS] if word.isalpha() else word for word in words(text)}


def content(text: str) -> set[str]:
    """Its stems, less the short words of Latin letters, which are mostly grammar."""
    every = stems(text)
    return {
        stem for stem in every if len(stem) >= _STEM_LETTERS or not stem.isascii() or stem.isdigit()
    } or every


def numbers(text: str) -> set[str]:
    return {word for word in words(text) if any(map(str.isdigit, word))}


def specifics(text: str) -> set[str]:
    """The stems of its numbers and names, which no paraphrase may change."""
    names = [word for word in _WORD.findall(text)[1:] if len(word) > 1 and word[0].isupper()]
    return stems(" ".join(names)) | numbers(text)


def share(part: Collection[str], whole: Collection[str]) -> float:
    """How much of `part` is in `whole`. None of nothing is."""
    return sum(word in whole for word in part) / len(part) if part else 0.0
