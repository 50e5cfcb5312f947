"""The default embedder's second model, which compares a query and a text unless both are English."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rondel.common import jsontext
from rondel.embedding import language, local, minilm
from rondel.embedding.chores import Chores, Degraded
from rondel.embedding.words import HANGUL, WordIndex

if TYPE_CHECKING:
    from rondel.embedding.vectors import Floats, Vectors

_SHARED_WORD = 0.15
_CHARS = 4_000


class Across(NamedTuple):
    """A query's multilingual vector, and the rows of an index that are to be compared with it."""

    vector: "Floats"
    rows: NDArray[np.bool_]
    is_foreign: bool  # Whether the query itself is not English.


class Multilingual:
    def __init__(self, vectors: "Vectors", chores: Chores) -> None:
        self.vectors, self.chores = vectors, chores
        self._model = local.model(local.MULTILINGUAL)

    @property
    def is_loaded(self) -> bool:
        return self._model.is_loaded

    async def languages(self, texts: Sequence[str]) -> list[int]:
        if (model := minilm.loaded()) and language.are_plainly_english(texts, model.tokenizer):
            return [language.ENGLISH] * len(texts)
        return await asyncio.to_thread(lambda: language.of(texts, minilm.load().tokenizer))

    async def ready(self, degraded: Degraded | None) -> bool:
        """Loads the model, which the first time means a download. A failure is logged, and not raised."""
        if not (self.is_loaded or await asyncio.to_thread(lambda: self.vectors.available)):
            return False
        return self.is_loaded or await self.chores.done(
            self._model,
            "Loading the multilingual model",
            lambda: asyncio.to_thread(self._model.load),
            degraded,
        )

    async def language_if_needed(
        self, query: str, languages: NDArray[np.int8], words: WordIndex, degraded: Degraded | None
    ) -> int | None:
        """The query's language, or None if a search of these texts goes without this model."""
        [asked] = await self.languages([query])
        if not language.beyond_english(asked, languages).any() or not await self.ready(degraded):
            return None
        return None if await self._is_better_by_words(query, words) else asked

    async def _is_better_by_words(self, query: str, words: WordIndex) -> bool:
        """Whether the model misreads this query, as it does some in Korean, while a text shares its words."""
        return bool(HANGUL.search(query)) and await asyncio.to_thread(
            lambda: (
                words.shared(query).coverage.max() >= _SHARED_WORD
                and self._model.load().misreads(jsontext.well_formed(query[:_CHARS]))
            )
        )

    async def packed(self, texts: Sequence[str], *, urgent: bool = True) -> list[bytes]:
        """Vectors as they are stored. They are `urgent` when a search waits for them."""
        return [row.astype("<f4").tobytes() for row in await self.vectors.embed(texts, urgent=urgent)]
