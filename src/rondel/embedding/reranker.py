"""Puts the best matches in a better order, with models that are too slow to read every text."""

import asyncio
from collections.abc import Sequence

import numpy as np

from rondel.common import jsontext
from rondel.embedding import language, local
from rondel.embedding.chores import Chores, Degraded

CANDIDATES = 12
# Weights, beside a score's 1: of the cross-encoder's log odds, and of the deeper embedder's cosine.
_ANSWERS = 0.03
_PASSAGE_ANSWERS = 0.1  # It was trained on passages.
_BEARS_ON = 4.0
_MOST_FACTS = 8
_IN_SETTING = 0.7  # The share of the verdict that is on a text in its setting.
_CHARS = 2_000


class Reranker:
    """A cross-encoder tells whether a text answers the query.

    A fact about a person seldom does, though it bears on the answer. A deeper embedder tells that better.
    """

    def __init__(self, chores: Chores, *, download: bool) -> None:
        self._chores, self._download = chores, download
        self._cross, self._deeper = local.model(local.RERANKER), local.model(local.FACT_RERANKER)

    async def ready(self, degraded: Degraded | None) -> bool:
        """Loads the models, which the first time means a download. A failure is logged, and not raised."""
        models = self._cross, self._deeper
        if all(one.is_loaded for one in models):
            return True
        if not self._download and not await asyncio.to_thread(lambda: all(one.is_ready() for one in models)):
            return False
        return await self._chores.done(
            self,
            "Loading the reranker",
            lambda: asyncio.to_thread(lambda: [one.load() for one in models]),
            degraded,
        )

    def gains(
        self,
        query: str,
        texts: Sequence[str],
        scores: Sequence[float],
        *,
        facts: bool = False,
        settings: Sequence[str] = (),
    ) -> list[float]:
        """What to add to each score. The texts trade scores, so that these keep their scale. Blocks.

        The models know only English, so any other text keeps its score. `settings` go before the texts.
        """
        cross, own = self._cross.load(), np.array(scores)
        query, *texts = [jsontext.well_formed(text[:_CHARS]) for text in (query, *texts)]
        asked, *each = language.of([query, *texts], cross.tokenizer)
        rows = np.flatnonzero(~language.beyond_english(asked, np.array(each, np.int8)))
        rows = rows[: _MOST_FACTS if facts else None]
        gains = np.zeros(len(texts))
        if len(rows) > 1:
            odds = np.array([cross.score(query, texts[row]) for row in rows])
            if settings:
                # Alone, a text may lack its subject. In its setting, it may get credit for another's words.
                placed = [
                    cross.score(query, jsontext.well_formed(settings[int(row)]) + texts[row]) for row in rows
                ]
                odds += _IN_SETTING * (placed - odds)
            blended = own[rows] + (_ANSWERS if facts or settings else _PASSAGE_ANSWERS) * odds
            if facts:
                # One at a time, since a batch is padded to its longest.
                vectors = np.concatenate(
                    [self._deeper.load().embed([one]) for one in (query, *(texts[row] for row in rows))]
                )
                vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
                blended += _BEARS_ON * np.einsum("nd,d", vectors[1:], vectors[0])
            order = rows[np.argsort(-blended, kind="stable")]
            gains[order] = np.sort(own[rows])[::-1] - own[order]
        return list(gains.tolist())
