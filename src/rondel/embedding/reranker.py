"""Puts the best matches in a better order, with models that are too slow to read every text."""

import asyncio
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from rondel.common import jsontext
from rondel.embedding import language, local
from rondel.embedding.chores import Chores, Degraded

PASSAGES = 12
MEMORIES = 20
# Weights, beside a score's 1: of the cross-encoder's log odds, and of the deeper embedder's cosine.
_FACT = 0.03
_EPISODE = 0.025
_PASSAGE = 0.1  # It was trained on passages.
_BEARS_ON = 4.0
_MOST_FACTS = 8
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

    def of_passages(self, query: str, texts: Sequence[str], scores: Sequence[float]) -> list[float]:
        """What to add to each score. This and its two siblings block."""
        query, read = self._readable(query, texts)
        answers = self._cross.load().score
        return _traded(
            scores, {at: scores[at] + _PASSAGE * answers(query, text) for at, text in read.items()}
        )

    def of_episodes(
        self,
        query: str,
        texts: Sequence[str],
        scores: Sequence[float],
        settings: Sequence[str],
        priors: Sequence[float],
    ) -> list[float]:
        """Each text is read after its setting. Its prior is what reading cannot tell, on a scale of 1."""
        query, read = self._readable(query, texts)
        answers = self._cross.load().score
        placed = {at: jsontext.well_formed(settings[at]) + text for at, text in read.items()}
        return _traded(scores, {at: priors[at] + _EPISODE * answers(query, placed[at]) for at in placed})

    def of_facts(self, query: str, texts: Sequence[str], scores: Sequence[float]) -> list[float]:
        query, read = self._readable(query, texts)
        answers, asked = self._cross.load().score, self._vector(query) if read else np.zeros(0)
        return _traded(
            scores,
            {
                at: scores[at] + _FACT * answers(query, text) + _BEARS_ON * float(asked @ self._vector(text))
                for at, text in list(read.items())[:_MOST_FACTS]
            },
        )

    def _readable(self, query: str, texts: Sequence[str]) -> tuple[str, dict[int, str]]:
        """The query, and by place the texts to put in order. The models know only English."""
        query, *texts = [jsontext.well_formed(text[:_CHARS]) for text in (query, *texts)]
        asked, *each = language.of([query, *texts], self._cross.load().tokenizer)
        places = np.flatnonzero(~language.beyond_english(asked, np.array(each, np.int8))).tolist()
        return query, {at: texts[at] for at in places if len(places) > 1}

    def _vector(self, text: str) -> NDArray[np.float32]:
        """One at a time, since a batch is padded to its longest."""
        vector: NDArray[np.float32] = self._deeper.load().embed([text])[0]
        return vector / np.float32(np.linalg.norm(vector))


def _traded(scores: Sequence[float], verdicts: Mapping[int, float]) -> list[float]:
    """The texts that have a verdict trade scores, so that these keep their scale."""
    gains = [0.0] * len(scores)
    best_first = sorted(verdicts, key=lambda at: -verdicts[at])
    for at, score in zip(best_first, sorted((scores[at] for at in verdicts), reverse=True), strict=True):
        gains[at] = score - scores[at]
    return gains
