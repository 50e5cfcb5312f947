"""An embedder that is ready to be called."""

import asyncio
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from rondel.core import jsontext
from rondel.core.embedder import Embedder
from rondel.core.errors import ConfigError
from rondel.embedding import minilm
from rondel.embedding.hosted import Hosted

Floats = NDArray[np.float32]
Progress = Callable[[int, int], None]  # How many are done, and of how many.

# No model is shown more of a text than this.
_CHARS = 4_000
# The most texts and characters in a batch. Small local ones keep memory low and let a query in between.
_LOCAL_BATCH = (32, 3_000)
_HOSTED_BATCH = (64, 100_000)


class Vectors:
    def __init__(self, embedder: Embedder, env: Mapping[str, str], *, download: bool = True) -> None:
        """Checks the settings, and loads nothing until it is first used."""
        self._hosted = None if embedder.name == "local" else Hosted(embedder, env)
        self._download = download
        # Recorded with each vector, so that those of two models are never compared.
        self.name = embedder.name if self._hosted else minilm.NAME
        self.secrets = self._hosted.secrets if self._hosted else []

    @functools.cached_property
    def available(self) -> bool:
        """False where the model would have to be downloaded and may not be. Then only words rank."""
        return self._hosted is not None or self._download or minilm.is_ready()

    async def warm(self) -> None:
        """Does now what would make the first query slow."""
        if not self._hosted and await asyncio.to_thread(lambda: self.available):
            await self.embed(["Hello."])

    async def embed(self, texts: Sequence[str], *, progress: Progress | None = None) -> Floats:
        """A row of length 1 for each text, in order."""
        if not self.available:
            raise ConfigError(f"The embedding model {minilm.REPO} is not downloaded.")
        vectors = np.zeros((len(texts), 0), np.float32)
        done = 0
        for rows in _batches(texts, *(_HOSTED_BATCH if self._hosted else _LOCAL_BATCH)):
            # Hosted models refuse an empty text.
            batch = await self._batch(
                [jsontext.well_formed(texts[row][:_CHARS]).strip() or "." for row in rows]
            )
            if not done:
                vectors = np.empty((len(texts), batch.shape[1]), np.float32)
            vectors[rows] = batch / np.maximum(np.linalg.norm(batch, axis=1, keepdims=True), 1e-12)
            done += len(rows)
            if progress:
                progress(done, len(texts))
        return vectors

    async def _batch(self, texts: list[str]) -> Floats:
        if self._hosted:
            return await self._hosted.embed(texts)
        return await asyncio.to_thread(lambda: minilm.load().embed(texts))

    async def close(self) -> None:
        if self._hosted:
            await self._hosted.close()


def _batches(texts: Sequence[str], most_texts: int, most_chars: int) -> Iterator[list[int]]:
    """Texts of like length go together, because a batch is padded to its longest."""
    rows: list[int] = []
    for row in sorted(range(len(texts)), key=lambda row: len(texts[row])):
        if rows and (len(rows) == most_texts or (len(rows) + 1) * min(len(texts[row]), _CHARS) > most_chars):
            yield rows
            rows = []
        rows.append(row)
    if rows:
        yield rows
