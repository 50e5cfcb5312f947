"""Ranks passages by meaning and by words. Everything here blocks."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rondel.embedding.calibration import above
from rondel.embedding.nearest import Matrix
from rondel.embedding.vectors import Floats
from rondel.embedding.words import WordIndex
from rondel.knowledge import relevance, tables
from rondel.knowledge.results import Passage
from rondel.store.transaction import unescape

_MEANING_SHARE = 0.7
_UNREAD_MEANING_SHARE = 0.3  # For a query that the embedder cannot read.


# A query's vector, or its similarity to each of the meanings that are worth ranking.
Near = Floats | dict[str, float]


class MultilingualNear(NamedTuple):
    """The multilingual model's `Near`, and the passages that are to be compared by it."""

    near: Near
    rows: NDArray[np.bool_]


class PassageIndex:
    def __init__(self, rows: list[Any]) -> None:
        """Of the rows of `tables.indexed`."""
        self._rows = [row[:5] for row in rows]
        self.words = WordIndex.of_terms([row[5] for row in rows])
        self.embedded = np.array([row[6] is not None for row in rows], bool)
        self.vector_bytes = {row[6] for row in rows if row[6] is not None}
        self._matrix = _matrix([row[7] for row in rows]) if len(self.vector_bytes) == 1 else None
        self.has_multilingual = np.array([row[8] is not None for row in rows], bool)
        self._multilingual = _matrix([row[9] for row in rows])
        self.language = np.array([row[10] for row in rows], np.int8)

    def meanings(self, rows: NDArray[np.bool_]) -> dict[str, list[str]]:
        """The `meaning` keys of these passages, by the name of their knowledge."""
        found: dict[str, list[str]] = {}
        for at in np.flatnonzero(rows):
            found.setdefault(unescape(self._rows[at][1]), []).append(self._rows[at][4])
        return found

    def best_by_words(self, query: str, most: int) -> list[str]:
        """The `meaning` keys of the passages whose words match best."""
        scores = self.words.shared(query).bm25
        return [self._rows[at][4] for at in _best(scores, scores > 0, most)]

    def search(
        self,
        query: str,
        near: Near | None,
        k: int,
        *,
        baseline: float | None,
        unread: float = 0,
        second: MultilingualNear | None = None,
    ) -> list[Passage]:
        """With the embedder's `baseline`, weak matches and copies are left out.

        `unread` is the share of the query that the embedder cannot read, unless `second` does.
        """
        if not self._rows:
            return []
        embedded, meaning = self.embedded, np.zeros(len(self._rows), np.float32)
        ranked = np.ones_like(embedded)
        if near is None or (self._matrix is None and not isinstance(near, dict)):
            embedded = np.zeros_like(embedded)
        else:
            meaning, ranked = self._compared(near, self._matrix)
        if second:
            cosines, found_near = self._compared(second.near, self._multilingual)
            meaning = np.where(second.rows, cosines, meaning)
            ranked = np.where(second.rows, found_near, ranked)
        words, coverage = self.words.shared(query)
        # BM25 has no scale of its own. The best is worth as much of the query as any passage holds.
        words *= coverage.max() / max(words.max(), 1e-9)
        share = _MEANING_SHARE + (_UNREAD_MEANING_SHARE - _MEANING_SHARE) * (0 if second else unread)
        scores = np.where(embedded, share * meaning + (1 - share) * words, words)
        strong_only = baseline is not None
        if baseline is None:
            kept = embedded | (words > 0)
        else:
            scaled = above(meaning, baseline) + (relevance.ACROSS_BONUS * second.rows if second else 0)
            kept = relevance.is_strong(scaled, coverage, embedded, unread)

        found: dict[str, Passage] = {}
        for at in _best(scores, kept & ranked, 20 * k if strong_only else k):
            row = self._rows[at]
            why = {"meaning": meaning[at], "words": words[at], "coverage": coverage[at]}
            why = {name: round(float(value), 4) for name, value in why.items()}
            passage = dataclasses.replace(tables.passage(row), score=round(float(scores[at]), 4), why=why)
            # A copy of a passage would take a slot of the pack and add nothing.
            found.setdefault(row[4] if strong_only else passage.id, passage)
            if len(found) == k:
                break
        return list(found.values())

    def _compared(self, near: Near, matrix: Matrix | None) -> tuple[Floats, NDArray[np.bool_]]:
        """Each passage's cosine, and whether it is worth ranking."""
        if not isinstance(near, dict):
            assert matrix is not None
            return matrix.cosines(near), np.ones_like(self.embedded)
        meaning, ranked = np.zeros(len(self._rows), np.float32), ~self.embedded
        for one, similarity in near.items():
            places = self._places.get(one, [])
            meaning[places], ranked[places] = similarity, True
        return meaning, ranked

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for at, row in enumerate(self._rows):
            places.setdefault(row[4], []).append(at)
        return places


def _matrix(vectors: list[bytes | None]) -> Matrix | None:
    """A passage without a vector has zeros."""
    if not (blank := bytes(len(next(filter(None, vectors), b"")))):
        return None
    return Matrix(np.frombuffer(b"".join(one or blank for one in vectors), "<f4").reshape(len(vectors), -1))


def _best(scores: Any, kept: Any, most: int) -> Any:
    """Equal scores stay in the order of their files."""
    rows = np.flatnonzero(kept)
    if len(rows) > most:
        rows = rows[scores[rows] >= np.partition(scores[rows], -most)[-most]]
    return rows[np.argsort(-scores[rows], kind="stable")][:most]
