"""Compares one vector with many. It blocks."""

import io

import numpy as np
from numpy.typing import NDArray

from rondel.embedding import graph

# Fewer rows than a block are compared exactly, in about a millisecond.
_BLOCK = 8_192
_EXACT = 256


class Matrix:
    """Reading the rows is what takes time. So many are read in 8 bits, and only the nearest in full."""

    def __init__(self, rows: NDArray[np.float32]) -> None:
        self._rows = rows
        starts = range(0, len(rows), _BLOCK) if len(rows) > _BLOCK else ()
        self._blocks = [graph.session(_multiplying(rows[start : start + _BLOCK])) for start in starts]

    def cosines(self, vector: NDArray[np.float32]) -> NDArray[np.float32]:
        """The cosine with each row. It is exact for the nearest, and within about 0.004 for the rest."""
        if not self._blocks:
            return cosines(self._rows, vector)
        rough = np.concatenate([block.run(None, {"vector": vector[None]})[0][0] for block in self._blocks])
        nearest = np.argpartition(rough, -_EXACT)[-_EXACT:]
        rough[nearest] = cosines(self._rows[nearest], vector)
        return rough


def cosines(rows: NDArray[np.float32], vector: NDArray[np.float32]) -> NDArray[np.float32]:
    """Not `@`, whose threads spin on the cores that the agents need."""
    found: NDArray[np.float32] = np.vecdot(rows, vector)
    return found


def _multiplying(rows: NDArray[np.float32]) -> bytes:
    made, file = graph.Graph({"vector": "float32"}), io.BytesIO()
    made.write(file, made.product_in_8_bits("vector", rows.copy()))
    return file.getvalue()
