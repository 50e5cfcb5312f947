"""Puts every model's cosines on MiniLM's scale, for which the thresholds were set."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rondel.embedding import minilm

if TYPE_CHECKING:
    from rondel.embedding.vectors import Vectors

_UNRELATED = (
    "Who painted the ceiling of the Sistine Chapel?",
    "Simmer the onions in butter until they are soft.",
    "The invoice is payable within sixty days.",
    "Why does my laptop lose its wireless connection?",
    "Penguins huddle together through the winter.",
    "The referee sent off two players in the second half.",
)


async def baseline(vectors: "Vectors") -> float:
    """How alike a model finds unrelated texts: 0 for MiniLM, and far more for some others."""
    if vectors.name == minilm.NAME:
        return 0.0
    rows = await vectors.embed(_UNRELATED)
    return float(np.clip(np.median((rows @ rows.T)[np.triu_indices(len(rows), 1)]), 0, 0.95))


def above(cosines: NDArray[Any], baseline: float) -> NDArray[Any]:
    return (cosines - baseline) / (1 - baseline) if baseline else cosines
