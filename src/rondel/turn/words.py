"""Compares texts by their words, to check what the small model wrote against what it was given.

Comparing works in any script. The lists of words know English, and the commonest words of Spanish, French,
German, Italian and Portuguese.
"""

import re
import unicodedata
from collections.abc import Collection

QUESTION_MARKS = ("?", "\uff1f", "؟")

# Chinese, Japanese and Thai put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# Python's \w leaves out the vowel signs of the Indic scripts.
_WORD = re.compile(rf"[{_UNSPACED}]|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0966-\u0dff])+")
_ACCENT = re.compile("[\u0300-\u036f]")
_NOT = re.compile(r"\b(?:can|won|(do|does|did|is|are|was|have|has)n)'?t\b|n't\b|\bcannot\b")
_ENDING = re.compile(r"(?<=...)(?:ies|ing|ed|es|ly|s|e|y)$")


def plain(text: str) -> str:
    """Equal for two texts that differ only in case, spacing and the final stop."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().replace("\u2019", "'").split()).rstrip(
        ".!。"
    )


def listed(text: str) -> frozenset[str]:
    return frozenset(words(text))


def words(text: str) -> list[str]:
    """In lower case, with no accents, and with "not" spelled out."""
    bare = _ACCENT.sub("", unicodedata.normalize("NFD", text.casefold())).replace("\u2019", "'")
    return _WORD.findall(_NOT.sub(r"\1 not", unicodedata.normalize("NFC", bare)))


_NEGATIONS = listed(
    "not no never neither nor nunca pas jamais nicht kein keine keinen nie non não не нет 不 没"
)
_WITH_A_DENIAL = listed("do does am m any more anymore longer now actually ne plus mehr ya")
_FILLER = _NEGATIONS | listed(
    "i m ve d ll s me my mine we our us you your it its he she they his her their user a an the this that "
    "am is are was were be been being have has had do does did will would to of in on at for with by as "
    "from about near and or but so also very really just now please "
    "yo mi el la los las un una de en y es soy je j le les et est suis du ich mein meine der die das ein "
    "eine und ist bin io il e sono eu o um uma em sou"
)


def content(text: str) -> set[str]:
    """The stems of the words that carry meaning."""
    return {_stem(word) for word in words(text) if word not in _FILLER}


def _stem(word: str) -> str:
    if not word.isalpha():
        return word
    stem = _ENDING.sub("", word)
    return (stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem)[:7]


def specifics(text: str) -> set[str]:
    """The stems of its numbers and names, which no paraphrase may change."""
    found = _WORD.findall(unicodedata.normalize("NFC", text))
    names = [word for word in found[1:] if word[0].isupper()]
    return content(" ".join(names + [word for word in found if any(map(str.isdigit, word))]))


def negated(text: str) -> bool:
    return not _NEGATIONS.isdisjoint(words(text))


def affirmed(text: str) -> list[str]:
    """Its stems in order, without the words that a denial adds."""
    return [_stem(word) for word in words(text) if word not in _NEGATIONS and word not in _WITH_A_DENIAL]


def share(part: Collection[str], whole: Collection[str]) -> float:
    """How much of `part` is in `whole`. None of nothing is."""
    return sum(word in whole for word in part) / len(part) if part else 0.0


def holds(text: str, phrase: str) -> bool:
    """As whole words, so that "Rome" is not in "Jerome"."""
    wanted = words(phrase)
    return bool(wanted) and f" {' '.join(wanted)} " in f" {' '.join(words(text))} "
