"""Which matches are strong enough for a slot in the pack. docs/knowledge.md has the measurements."""

import numpy as np
from numpy.typing import NDArray

from rondel.embedding import minilm
from rondel.embedding.vectors import Floats, Vectors
from rondel.embedding.words import terms

_ENOUGH = 0.32
_COVERAGE_BONUS = 0.2
_UNREAD_BONUS = 0.8  # More, for a query that the embedder cannot read.
_ENOUGH_BY_WORDS = 0.4

_SMALL_TALK = """hi hello hey hiya morning afternoon evening night day today thanks thank cheers much
    lot please ok okay yes yeah yep nope sure good great nice fine cool sounds bye goodbye see later sorry"""
_UNRELATED = (
    "Who painted the ceiling of the Sistine Chapel?",
    "Simmer the onions in butter until they are soft.",
    "The invoice is payable within sixty days.",
    "Why does my laptop lose its wireless connection?",
    "Penguins huddle together through the winter.",
    "The referee sent off two players in the second half.",
)


def is_small_talk(query: str) -> bool:
    """Documents say "hello" and "thank you" too, and would match word for word."""
    said = _stems(query) if len(query) < 100 else set()
    return bool(said) and said <= _stems(_SMALL_TALK)


async def baseline(vectors: Vectors) -> float:
    """How alike a model finds unrelated texts: 0 for MiniLM, and far more for some others."""
    if vectors.name == minilm.NAME:
        return 0.0
    rows = await vectors.embed(_UNRELATED)
    return float(np.clip(np.median((rows @ rows.T)[np.triu_indices(len(rows), 1)]), 0, 0.95))


def is_strong(
    meaning: Floats, coverage: Floats, embedded: NDArray[np.bool_], baseline: float, unread: float = 0
) -> NDArray[np.bool_]:
    above = (meaning - baseline) / (1 - baseline)
    bonus = _COVERAGE_BONUS + _UNREAD_BONUS * unread
    return np.where(embedded, above + bonus * coverage >= _ENOUGH, coverage >= _ENOUGH_BY_WORDS)


def _stems(text: str) -> set[int]:
    return set(memoryview(terms(text)).cast("I"))
