"""Which matches are strong enough for a slot in the pack. docs/knowledge.md has the measurements."""

import numpy as np
from numpy.typing import NDArray

from rondel.embedding.vectors import Floats
from rondel.embedding.words import terms

_ENOUGH = 0.32
_COVERAGE_BONUS = 0.2
_UNREAD_BONUS = 0.8  # More, for a query that the embedder cannot read.
_ENOUGH_BY_WORDS = 0.4
# The multilingual model was trained on paraphrases, and finds a question less like its answer.
ACROSS_BONUS = 0.08

_SMALL_TALK = """hi hello hey hiya morning afternoon evening night day today thanks thank cheers much
    lot please ok okay yes yeah yep nope sure good great nice fine cool sounds bye goodbye see later sorry"""


def is_small_talk(query: str) -> bool:
    """Documents say "hello" and "thank you" too, and would match word for word."""
    said = _stems(query) if len(query) < 100 else set()
    return bool(said) and said <= _stems(_SMALL_TALK)


def is_strong(
    meaning: Floats, coverage: Floats, embedded: NDArray[np.bool_], unread: float = 0
) -> NDArray[np.bool_]:
    """`meaning` is on MiniLM's scale."""
    bonus = _COVERAGE_BONUS + _UNREAD_BONUS * unread
    return np.where(embedded, meaning + bonus * coverage >= _ENOUGH, coverage >= _ENOUGH_BY_WORDS)


def _stems(text: str) -> set[int]:
    return set(memoryview(terms(text)).cast("I"))
