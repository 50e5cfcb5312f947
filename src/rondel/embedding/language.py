"""Tells the texts that an English model can read from the others. It blocks."""

import functools
import math
import re
import threading
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# These numbers are stored. Terse texts, names and code are often UNSURE.
UNTOLD, ENGLISH, UNSURE, OTHER = -1, 0, 1, 2

_CHARS = 1_000
_WORD = re.compile(r"[^\W\d_]+")
# BERT's vocabulary starts with single characters. Its English words follow, the commonest first.
_FIRST_WORD, _LAST_COMMON_WORD = 1_996, 9_000
_CHARACTER_SURPRISE = 7.0
# By those ranks English costs about 1.1 for each character, and other languages 2 or more.
_SURPRISING, _VERY_SURPRISING = 1.55, 2.6
_COMMON_SHARE = 0.45
_ENOUGH_LETTERS = 10
# How far the likeliest language must lead English, in log odds.
_SLIGHT_LEAD, _LEAD, _CLEAR_LEAD, _LEAD_PER_LETTER = 2, 12, 20, 0.4
# Among this share of texts in other languages, an unsure one is probably in another language too.
MIXED = 0.1

_loading = threading.Lock()


def of(texts: Sequence[str], tokenizer: Any) -> list[int]:
    """`tokenizer` is uncased BERT's. It clears most English, so that the identifier is seldom loaded."""
    return [_of(_words(text), tokenizer) for text in texts]


def are_plainly_english(texts: Sequence[str], tokenizer: Any) -> bool:
    """A quick look, which does not block. Where it says no, or the texts are long, `of` has to tell."""
    return sum(map(len, texts)) <= _CHARS and all(
        text.isascii() and _read(" ".join(_words(text)), tokenizer)[1] < _SURPRISING for text in texts
    )


def beyond_english(query: int, texts: NDArray[np.int8]) -> NDArray[np.bool_]:
    """Which of the texts an English model cannot compare with the query."""
    is_mixed = np.count_nonzero(texts == OTHER) >= MIXED * len(texts)
    least = UNSURE if is_mixed else OTHER
    return (texts >= least) | (query >= least)


def _of(words: list[str], tokenizer: Any) -> int:
    text, letters = " ".join(words), sum(map(len, words))
    # One character of most other scripts says as much as two Latin ones.
    other_script = 0 if text.isascii() else sum(not _is_latin(one) for one in "".join(words))
    if 3 * other_script > letters:
        return OTHER if other_script > 1 or other_script == letters else UNSURE
    encoded, surprise = _read(text, tokenizer)
    if surprise < _SURPRISING:
        return ENGLISH
    whole = set(words)
    common = sum(
        end - start
        for id, (start, end) in zip(encoded.ids, encoded.offsets, strict=True)
        if _FIRST_WORD <= id <= _LAST_COMMON_WORD and end - start > 2 and text[start:end] in whole
    )
    if letters < _ENOUGH_LETTERS or len(words) < 2 or common >= _COMMON_SHARE * letters:
        return UNSURE
    with _loading:
        identifier = _identifier()
    odds = dict(identifier.rank(text))
    # "zxx" is text in no language, such as keys and hashes.
    lead = max(odds.values()) - max(odds["en"], odds["zxx"])
    if lead >= max(_LEAD if surprise >= _VERY_SURPRISING else _CLEAR_LEAD, _LEAD_PER_LETTER * letters):
        return OTHER
    return UNSURE if lead >= _SLIGHT_LEAD else ENGLISH


def _words(text: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", text[:_CHARS]))


def _read(text: str, tokenizer: Any) -> tuple[Any, float]:
    """Its tokens, and how surprising they are in English, for each character."""
    encoded = tokenizer.encode(text, add_special_tokens=False)
    each = (
        math.log(id - _FIRST_WORD + 6) if id >= _FIRST_WORD else _CHARACTER_SURPRISE for id in encoded.ids
    )
    return encoded, sum(each) / (len(text) + 1)


def _is_latin(letter: str) -> bool:
    return letter.isascii() or unicodedata.name(letter, "").startswith("LATIN")


@functools.cache
def _identifier() -> Any:
    """Not the library's shared one, which the application may have limited to some languages."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # type: ignore[import-untyped]

    return LanguageIdentifier.from_model_file(MODEL_FILE)
