"""Ranks passages by meaning and by words. Everything here blocks."""

import dataclasses
import functools
from typing import Any

import numpy as np

from rondel.embedding.vectors import Floats
from rondel.embedding.words import WordIndex
from rondel.knowledge import relevance, tables
from rondel.knowledge.results import Passage

_MEANING_SHARE = 0.7
_UNREAD_MEANING_SHARE = 0.3  # For a query that the embedder cannot read.


class PassageIndex:
    def __init__(self, rows: list[Any]) -> None:
        """Of the rows of `tables.indexed`."""
        self._rows = [row[:5] for row in rows]
        self._words = WordIndex.of_terms([row[5] for row in rows])
        self._embedded = np.array([row[6] is not None for row in rows], bool)
        self.vector_bytes = {row[6] for row in rows if row[6] is not None}
        self._matrix: Floats | None = None
        if len(self.vector_bytes) == 1 and any(row[7] for row in rows):
            blank = bytes(*self.vector_bytes)
            self._matrix = np.frombuffer(b"".join(row[7] or blank for row in rows), "<f4").reshape(
                len(rows), -1
            )

    def best_by_words(self, query: str, most: int) -> list[str]:
        """The `meaning` keys of the passages whose words match best."""
        scores = self._words.scores(query)
        return [self._rows[at][4] for at in _best(scores, scores > 0, most)]

    def search(
        self,
        query: str,
        near: Floats | dict[str, float] | None,
        k: int,
        *,
        baseline: float | None,
        unread: float = 0,
    ) -> list[Passage]:
        """`near` is the query's vector, or its similarity to each of the meanings that are worth ranking.

        With the embedder's `baseline`, weak matches and copies are left out.
        `unread` is the share of the query that the embedder cannot read.
        """
        if not self._rows:
            return []
        embedded, meaning = self._embedded, np.zeros(len(self._rows), np.float32)
        ranked = np.ones_like(embedded)
        if isinstance(near, dict):
            ranked = ~embedded
            for one, similarity in near.items():
                places = self._places.get(one, [])
                meaning[places], ranked[places] = similarity, True
        elif near is None or self._matrix is None:
            embedded = np.zeros_like(embedded)
        else:
            # Not `@`, whose threads spin on the cores that the agents need.
            meaning = np.einsum("nd,d->n", self._matrix, near)
        coverage = self._words.coverage(query)
        # BM25 has no scale of its own. The best is worth as much of the query as any passage holds.
        words = self._words.scores(query)
        words *= coverage.max() / max(words.max(), 1e-9)
        share = _MEANING_SHARE + (_UNREAD_MEANING_SHARE - _MEANING_SHARE) * unread
        scores = np.where(embedded, share * meaning + (1 - share) * words, words)
        strong_only = baseline is not None
        if baseline is None:
            kept = embedded | (words > 0)
        else:
            kept = relevance.is_strong(meaning, coverage, embedded, baseline, unread)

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

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places: dict[str, list[int]] = {}
        for at, row in enumerate(self._rows):
            places.setdefault(row[4], []).append(at)
        return places


def _best(scores: Any, kept: Any, most: int) -> Any:
    """Equal scores stay in the order of their files."""
    rows = np.flatnonzero(kept)
    if len(rows) > most:
        rows = rows[scores[rows] >= np.partition(scores[rows], -most)[-most]]
    return rows[np.argsort(-scores[rows], kind="stable")][:most]
