"""Turns texts into vectors with the configured embedder, in batches."""

import asyncio
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from rondel.common import jsontext
from rondel.common.errors import ConfigError
from rondel.embedding import local, minilm, threads
from rondel.embedding.chores import Chores
from rondel.embedding.encoder import Encoder
from rondel.embedding.hosted import Hosted
from rondel.embedding.multilingual import Multilingual
from rondel.embedding.reranker import Reranker
from rondel.settings.embedder import Embedder

Floats = NDArray[np.float32]
Progress = Callable[[int, int], None]  # How many are done, and of how many.

# No model is shown more of a text than this.
_CHARS = 4_000
_FEW = 32  # A write-back seldom has more texts, and an import seldom has fewer.


class _BatchLimits(NamedTuple):
    texts: int
    chars: int
    spread: int  # How much longer than the shortest a text may be.


# Small batches keep memory low and let a query in between, and a local model pays for padding.
_LOCAL_BATCH = _BatchLimits(texts=32, chars=3_000, spread=60)
_HOSTED_BATCH = _BatchLimits(texts=64, chars=100_000, spread=_CHARS)


class _Local(Protocol):
    def is_ready(self) -> bool: ...
    def load(self) -> Encoder: ...


class Vectors:
    def __init__(self, embedder: Embedder, env: Mapping[str, str], *, download: bool = True) -> None:
        """Checks the settings, and loads nothing until it is first used."""
        self._hosted = None if embedder.provider == "local" else Hosted(embedder, env)
        self._local: _Local = minilm
        if embedder.id and not self._hosted:
            self._local = local.model(local.MULTILINGUAL if embedder.id == "multilingual" else embedder.id)
        self._download = download
        self._threads = threads.count()
        self._background = threads.background(self._threads)
        self._queries: dict[str, asyncio.Task[Floats]] = {}
        # Recorded with each vector, so that those of two models are never compared.
        self.name = embedder.name if embedder.id else minilm.NAME
        self.secrets = self._hosted.secrets if self._hosted else []
        self._chores = Chores()
        self.reranker = Reranker(self._chores, download=download) if embedder.rerank else None
        self.multilingual: Multilingual | None = None
        if not embedder.id:
            second = Vectors(Embedder("local:multilingual"), env, download=download)
            self.multilingual = Multilingual(second, self._chores)

    @functools.cached_property
    def available(self) -> bool:
        """False where the model would have to be downloaded and may not be. Then only words rank."""
        return self._hosted is not None or self._download or self._local.is_ready()

    async def warm(self) -> None:
        """Does now what would make the first query slow."""
        if not self._hosted and await asyncio.to_thread(lambda: self.available):
            await self.query("Hello.")
        if self.reranker:
            await self.reranker.ready(None)

    async def query(self, text: str) -> Floats:
        """Memory and knowledge search on the same words at the same time, and share the work."""
        if text not in self._queries:
            self._queries[text] = task = asyncio.create_task(self._batch([text], None, queries=True))
            task.add_done_callback(functools.partial(self._embedded, text))
        vector: Floats = (await asyncio.shield(self._queries[text]))[0]
        return vector

    def _embedded(self, text: str, task: asyncio.Task[Floats]) -> None:
        del self._queries[text]
        if not task.cancelled():
            task.exception()  # Marks the error as seen, since every caller may have been cancelled.

    async def embed(
        self, texts: Sequence[str], *, progress: Progress | None = None, urgent: bool = False
    ) -> Floats:
        """A row of length 1 for each text, in order. Many texts give way to other work, unless `urgent`."""
        executor = None if urgent or len(texts) <= _FEW else self._background
        if executor and not self._hosted and await asyncio.to_thread(lambda: self.available):
            # Loading holds a lock that queries need, so a thread that may starve must not do it.
            await asyncio.to_thread(self._local.load)
        vectors, done = np.zeros((len(texts), 0), np.float32), 0
        batches = _batches(texts, _HOSTED_BATCH if self._hosted else _LOCAL_BATCH)
        while some := list(itertools.islice(batches, 1 if self._hosted else self._threads)):
            work = (self._batch([texts[row] for row in rows], executor) for rows in some)
            for rows, batch in zip(some, await asyncio.gather(*work), strict=True):
                if not done:
                    vectors = np.empty((len(texts), batch.shape[1]), np.float32)
                vectors[rows] = batch
                done += len(rows)
                if progress:
                    progress(done, len(texts))
        return vectors

    async def _batch(self, texts: list[str], executor: Executor | None, *, queries: bool = False) -> Floats:
        if not self.available:
            raise ConfigError(f"The embedding model {self.name} is not downloaded.")
        # Hosted models refuse an empty text.
        texts = [jsontext.well_formed(text[:_CHARS]).strip() or "." for text in texts]
        if self._hosted:
            batch = await self._hosted.embed(texts)
        else:
            loop = asyncio.get_running_loop()
            batch = await loop.run_in_executor(
                executor, lambda: self._local.load().embed(texts, queries=queries)
            )
        unit: Floats = batch / np.maximum(np.linalg.norm(batch, axis=1, keepdims=True), 1e-12)
        return unit

    async def close(self) -> None:
        await self._chores.close()
        if self.multilingual:
            await self.multilingual.vectors.close()
        for task in self._queries.values():
            task.cancel()
        self._background.shutdown(wait=False, cancel_futures=True)
        if self._hosted:
            await self._hosted.close()


def _batches(texts: Sequence[str], most: _BatchLimits) -> Iterator[list[int]]:
    """Texts of like length go together, because a batch is padded to its longest."""
    rows: list[int] = []
    sizes = [min(len(text), _CHARS) for text in texts]
    for row in sorted(range(len(texts)), key=sizes.__getitem__):
        is_full = len(rows) == most.texts or (len(rows) + 1) * sizes[row] > most.chars
        if rows and (is_full or sizes[row] - sizes[rows[0]] > most.spread):
            yield rows
            rows = []
        rows.append(row)
    if rows:
        yield rows
